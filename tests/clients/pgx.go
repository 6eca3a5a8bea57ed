// Usage: pgx PORT. See tests/it/proxy/clients.rs.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/jackc/pgx/v4"
)

const read = "select a.id, a.name, b.at from items a join items b on b.id = a.g where a.id = $1"

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func show(row pgx.Row) error {
	var id int
	var name string
	var at time.Time
	err := row.Scan(&id, &name, &at)
	fmt.Println(id, name, at)
	return err
}

func main() {
	ctx := context.Background()
	connection, err := pgx.Connect(ctx, "postgres://app@127.0.0.1:"+os.Args[1]+"/postgres")
	check(err)
	for _, name := range "abcde" {
		_, err = connection.Exec(ctx, "update items set name = $1 where id = 1", string(name))
		check(err)
		for i := 0; i < 10; i++ {
			check(show(connection.QueryRow(ctx, read, 1)))
			check(connection.BeginFunc(ctx, func(tx pgx.Tx) error { return show(tx.QueryRow(ctx, read, 1)) }))
		}
	}
}
