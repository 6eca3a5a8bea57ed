-- A build without ICU gets a collation that only calls itself nondeterministic, which is all that the planner sees.
do $$ begin
    create collation caseless (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
exception when feature_not_supported then
    create collation caseless from "C";
    update pg_collation set collisdeterministic = false where collname = 'caseless';
end $$;
