-- A cheap digest of the catalog rows that decide whether a write to the tables and partitions $1 reaches the
-- stream under the table's name. Any change of a row gives it a new xmin.
SELECT concat_ws(' ',
    (SELECT row(count(*), sum(c.xmin::text::bigint)) FROM pg_class c WHERE c.oid = ANY ($1)),
    (SELECT row(count(*), sum(i.xmin::text::bigint)) FROM pg_inherits i WHERE i.inhparent = ANY ($1)),
    (SELECT row(count(*), sum(n.xmin::text::bigint)) FROM pg_namespace n WHERE n.nspname = ANY ($2::name[])),
    (SELECT row(count(*), sum(p.xmin::text::bigint)) FROM pg_publication p),
    (SELECT row(count(*), sum(r.xmin::text::bigint)) FROM pg_publication_rel r))
