<?php
// Usage: pdo.php PORT. See tests/it/proxy/clients.rs.

$database = new PDO("pgsql:host=127.0.0.1;port=$argv[1];dbname=postgres;user=app");
$read = function () use ($database) {
    $statement = $database->prepare("select a.id, a.name, b.at from items a join items b on b.id = a.g where a.id = ?");
    $statement->execute([1]);
    echo json_encode($statement->fetchAll(PDO::FETCH_NUM)), "\n";
};

foreach (range("a", "e") as $name) {
    $database->prepare("update items set name = ? where id = 1")->execute([$name]);
    for ($i = 0; $i < 10; $i++) {
        $read();
        $database->beginTransaction();
        $read();
        $database->commit();
    }
}
