// Usage: Jdbc.java PORT. See tests/it/proxy/clients.rs.
import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.SQLException;

public class Jdbc {
    static final String READ = "select a.id, a.name, b.at from items a join items b on b.id = a.g where a.id = ?";

    public static void main(String[] arguments) throws SQLException {
        var url = "jdbc:postgresql://127.0.0.1:" + arguments[0] + "/postgres?user=app";
        try (var connection = DriverManager.getConnection(url)) {
            for (var name : "abcde".split("")) {
                try (var write = connection.prepareStatement("update items set name = ? where id = 1")) {
                    write.setString(1, name);
                    write.execute();
                }
                for (int i = 0; i < 10; i++) {
                    read(connection);
                    connection.setAutoCommit(false);
                    read(connection);
                    connection.setAutoCommit(true);
                }
            }
        }
    }

    static void read(Connection connection) throws SQLException {
        try (var read = connection.prepareStatement(READ)) {
            read.setInt(1, 1);
            var rows = read.executeQuery();
            rows.next();
            System.out.println(rows.getInt(1) + " " + rows.getString(2) + " " + rows.getTimestamp(3));
        }
    }
}
