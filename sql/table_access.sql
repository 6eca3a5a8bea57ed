-- For our role and the table $1: whether it may select the columns $2, which of the schemas $3 it may not use,
-- and whether row-level security applies to it.
SELECT (SELECT bool_and(has_column_privilege($1, name, 'select')) FROM unnest($2) name),
    ARRAY(SELECT name FROM unnest($3) name WHERE NOT has_schema_privilege(name, 'usage')),
    row_security_active($1)
