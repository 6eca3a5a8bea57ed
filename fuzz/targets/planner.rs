//! Any text gets a plan or a refusal, with no panic, and a plan's scans are in an order that can be followed.
#![no_main]
#![allow(dead_code, reason = "the daemon uses the rest")]

#[path = "../../src/protocol"]
mod protocol {
    pub mod plan;
    pub mod spelling;

    mod fresh_value {
        pub const FORMAT: u32 = 1;
    }
}

#[path = "../../src/planner"]
mod planner {
    mod analysis;
    mod facts;
    mod keys;
    mod refusal;
    mod scans;
    mod syntax;

    use std::collections::{BTreeMap, BTreeSet};
    use std::sync::LazyLock;

    use facts::{Configured, Facts};

    static FACTS: LazyLock<Facts> = LazyLock::new(|| Facts::parse(include_str!("planner.json")).unwrap());
    static VIEWS: LazyLock<analysis::Views> =
        LazyLock::new(|| FACTS.views().map(|(oid, text)| (oid, syntax::parse_view(text))).collect());

    pub fn check(text: &str) {
        let table = |label: &str| Configured {
            label: label.into(),
            key: Some("id".into()),
            hidden: vec!["s".into()],
            may_gain_hidden: true,
            listed: vec![],
        };
        let configured = BTreeMap::from([(20001, table("a")), (20002, table("b"))]);
        let schemas = ["pg_catalog", "public"].map(String::from);
        let analyze = |statement| analysis::analyze(&statement, &VIEWS, &FACTS, &configured, &schemas);
        let Ok(findings) = syntax::parse_statement(text).and_then(analyze) else { return };
        let keys = keys::key_ranges(&findings.scans, &|_, _| true);
        let Some(read_set) = scans::arrange(&findings.scans, &keys, &|_, _| true).read_set else { return };
        let mut filled = BTreeSet::new();
        for step in read_set.scans.as_array().unwrap() {
            let slots =
                |list: &str| step[list].as_array().unwrap().iter().filter_map(|it| it["slot"].as_u64());
            assert!(slots("limits").all(|slot| filled.contains(&slot)));
            assert!(slots("gives").all(|slot| slot <= 512 && filled.insert(slot)));
        }
    }
}

/// Random bytes are seldom SQL, so each one above ASCII stands for one of these.
const PHRASES: &str = "select |select * from |select 1 from a where | from | where | and | or |not | a | b | v |a.|b.|id|x|s|t|\
    = 1|= $1|= ''|id = x|a.id = b.x| in (|= any(|exists (|(select |) q| join | left join | full join | on | using (id)|\
    lateral |with q as (|with recursive q as (| union | group by | order by | limit 1| having | is null|::date|::text|::int4[]|\
    array[|case when | then | end|coalesce(|max(|date(|unnest(| over ()| between |values (| as |distinct | collate c";

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let phrases = Vec::from_iter(PHRASES.split('|'));
    let mut text = String::new();
    for byte in input {
        match byte.checked_sub(128) {
            Some(number) => text += phrases[usize::from(number) % phrases.len()],
            None => text.push(char::from(*byte)),
        }
    }
    planner::check(&text);
});
