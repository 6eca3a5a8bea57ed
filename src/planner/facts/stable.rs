//! Postgres's own stable functions and operators that read nothing but their arguments, the definitions of types,
//! and settings that `walcache.session()` has in its digest.

const OPERATORS: &str = "= <> < <= > >= + - || @@";
const DATES: &str = "date date_add date_part date_subtract date_trunc extract generate_series make_timestamptz \
    overlaps time timestamp timestamptz timezone to_date to_timestamp";
const JSON: &str = "array_to_json json_agg json_agg_strict json_build_array json_build_object json_object_agg \
    jsonb_agg jsonb_agg_strict jsonb_build_array jsonb_build_object jsonb_object_agg row_to_json to_json to_jsonb";
const TEXT: &str = "array_to_string concat concat_ws convert convert_from convert_to enum_first enum_last enum_range \
    format length money numeric quote_literal quote_nullable to_char to_number";
const SEARCH: &str = "json_to_tsvector jsonb_to_tsvector phraseto_tsquery plainto_tsquery to_tsquery to_tsvector \
    ts_headline websearch_to_tsquery";

pub(super) fn is_allowed(name: &str) -> bool {
    [OPERATORS, DATES, JSON, TEXT, SEARCH]
        .iter()
        .flat_map(|names| names.split(' '))
        .any(|allowed| allowed == name)
}
