-- A cheap digest of the manifest, and of the catalog rows that describe the tables and partitions $1, their schemas $2
-- and their place in a publication. Any change of a row gives it a new xmin.
SELECT concat_ws(' ',
    (SELECT row(count(*), sum(t.xmin::text::bigint)) FROM {schema}.tables t),
    (SELECT row(count(*), sum(c.xmin::text::bigint)) FROM pg_class c WHERE c.oid = ANY ($1)),
    (SELECT row(count(*), sum(a.xmin::text::bigint)) FROM pg_attribute a WHERE a.attrelid = ANY ($1) AND a.attnum > 0),
    (SELECT row(count(*), sum(x.xmin::text::bigint)) FROM pg_index x WHERE x.indrelid = ANY ($1)),
    (SELECT row(count(*), sum(i.xmin::text::bigint)) FROM pg_inherits i WHERE i.inhparent = ANY ($1)),
    (SELECT row(count(*), sum(n.xmin::text::bigint)) FROM pg_namespace n WHERE n.nspname = ANY ($2::name[])),
    (SELECT row(count(*), sum(e.xmin::text::bigint)) FROM pg_enum e),
    (SELECT row(count(*), sum(p.xmin::text::bigint)) FROM pg_publication p),
    (SELECT row(count(*), sum(r.xmin::text::bigint)) FROM pg_publication_rel r))
