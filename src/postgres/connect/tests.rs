use std::path::Path;
use std::time::Duration;

use super::security::Mode;
use super::session::Server;
use super::*;
use crate::error::{Error, Kind};
use crate::net::Address;
use crate::net::tls::Roots;

fn parse_with(text: &str, variables: &[(&str, &str)]) -> Result<Conninfo, Error> {
    let all = [variables, &[("USER", "login"), ("HOME", "/home/login")]].concat();
    Conninfo::parse_in(text, &|name| all.iter().find(|(n, _)| *n == name).map(|(_, value)| value.to_string()))
}

fn parse(text: &str) -> Conninfo {
    parse_with(text, &[]).unwrap()
}

fn refusal(text: &str, variables: &[(&str, &str)]) -> String {
    let error = parse_with(text, variables).err().unwrap_or_else(|| panic!("{text} was accepted"));
    assert_eq!(error.kind, Kind::Usage);
    error.message
}

#[test]
fn both_forms_name_hosts_ports_and_database() {
    for (text, shown) in [
        ("postgres://u:p@db/shop", "db:5432/shop"),
        ("postgresql://u@[::1]:6000", "[::1]:6000/u"),
        ("postgres://a:1,b,[::1]:3/shop", "a:1,b:5432,[::1]:3/shop"),
        ("postgres://%2Frun%2Fpg:7/shop", "/run/pg:7/shop"),
        ("postgres://ignored/shop?host=/run/pg&dbname=other", "/run/pg:5432/other"),
        ("host=a,b port=7 dbname = 'my shop'", "a:7,b:7/my shop"),
        ("hostaddr=192.0.2.1", "192.0.2.1:5432/login"),
    ] {
        assert_eq!(parse(text).to_string(), shown);
    }
}

#[test]
fn the_url_vectors_hold() {
    crate::net::vectors::check("postgres", &dialect::DIALECT, |url| {
        parse_with(url, &[])?;
        Ok(parameters::Parameters::read(url, &|_| None)?.into_json())
    });
    assert_eq!(parse_with("host=db", &[("PGSSLMODE", "no-verify")]).unwrap().security.mode, Mode::Require);
}

#[test]
fn hostaddr_is_dialled_and_host_is_the_name() {
    let host = parse("host=db hostaddr=192.0.2.1").hosts.remove(0);
    assert_eq!((host.name.as_str(), host.address), ("db", Address::tcp("192.0.2.1", 5432)));
    assert_eq!(parse("host=/run/pg port=7").hosts[0].address, Address::Unix("/run/pg/.s.PGSQL.7".into()));
}

#[test]
fn passwords_are_unescaped() {
    for (text, password) in [
        ("postgres://u:p%40%2F%25+:%C3%A9@db", "p@/%+:é"),
        ("postgres://u:what?@db", "what?"),
        ("postgres://db/shop?user=u@tenant&password=a@b", "a@b"),
        (r"password='it\'s \\ mine' host=db", r"it's \ mine"),
        (r"password=a\ b", "a b"),
    ] {
        assert_eq!(parse(text).password.as_deref(), Some(password));
    }
}

#[test]
fn the_environment_fills_only_the_gaps() {
    let variables = [("PGHOST", "env"), ("PGPORT", "7"), ("PGPASSWORD", "p"), ("PGSSLMODE", "require")];
    let conninfo = parse_with("postgres://u@db/shop", &variables).unwrap();
    assert_eq!(conninfo.to_string(), "db:7/shop");
    assert_eq!((conninfo.password.as_deref(), conninfo.security.mode), (Some("p"), Mode::Require));
    assert_eq!((conninfo.application_name(), conninfo.timeout), ("walcache", Duration::from_secs(5)));
    assert_eq!(parse_with("postgres://", &variables).unwrap().to_string(), "env:7/login");
}

#[test]
fn what_cannot_be_honoured_is_refused_by_name() {
    for parameter in [
        "sslmode=verify",
        "gssencmode=require",
        "target_session_attrs=standby",
        "target_session_attrs=prefer-standby",
        "target_session_attrs=read-only",
        "require_auth=scram-sha-256",
        "sslcertmode=require",
        "sslnegotiation=direct",
        "sslpassword=x",
        "service=shop",
        "connect_timeout=soon",
        "hostaddr=db",
        "pool_sizes=3",
    ] {
        let (name, _) = parameter.split_once('=').unwrap();
        assert!(refusal(&format!("postgres://u:p@db?{parameter}"), &[]).contains(name), "{parameter}");
    }
    assert!(refusal("host=db", &[("PGSERVICE", "shop")]).contains("PGSERVICE"));
    assert!(refusal("sslrootcert=system sslmode=require", &[]).contains("verify-full"));
    assert!(refusal("host=a,b,c port=1,2", &[]).contains("port"));
}

#[test]
fn a_malformed_string_never_shows_its_password() {
    for text in [
        "postgres://u:hunter/hunter@db/shop",
        "postgres://u:123/hunter@db/shop",
        "postgres://u:123/?hunter=hunter@db/shop",
        "postgres://u:hunter@hunter@db/shop",
        "postgres://u:hunter%zz@db",
        "postgres://u:hunter%00@db",
        "postgres://u:hunter",
        "postgres://db?password=hunter@hunter",
        "postgres://db/shop?password=hunter&hunter=x",
        "mysql://u:hunter@db/shop?a=b",
        "password=hunter hunter",
        "password=hunter hunter=x",
        "password='hunter",
    ] {
        assert!(!refusal(text, &[]).contains("hunter"), "{text}");
    }
}

#[test]
fn our_settings_follow_the_users_options() {
    let options = parse("options='-c work_mem=1MB'").options(&[("DateStyle", r"ISO, M\DY")]);
    assert_eq!(options, r"-c work_mem=1MB -c DateStyle=ISO,\ M\\DY");
}

#[test]
fn roots_are_checked_whenever_there_are_any() {
    let settings = |text, defaults_exist| parse(text).security.settings(&|_: &Path| defaults_exist);
    assert_eq!(settings("sslmode=require", false).unwrap().roots, None);
    let by_default = settings("sslmode=require", true).unwrap();
    assert_eq!(by_default.roots, Some(Roots::File("/home/login/.postgresql/root.crt".into())));
    assert!(!by_default.check_name && by_default.identity.is_some());
    assert!(settings("sslrootcert=system", false).unwrap().check_name);
    assert!(settings("sslmode=verify-ca", false).unwrap_err().message.contains("sslrootcert"));
}

#[test]
fn the_first_matching_line_of_the_password_file_wins() {
    let file =
        "#*:*:*:*:comment\ndb:5432:shop\n\\:\\:1:*:shop:u:a\\:b\\\\\n\\*:*:*:*:star\n*:5432:*:u:any\r\n";
    let find = |host, port| passfile::find(file, [host, port, "shop", "u"]);
    assert_eq!(find("::1", "5432").as_deref(), Some(r"a:b\"));
    assert_eq!(find("db", "5432").as_deref(), Some("any"));
    assert_eq!(find("db", "7"), None);
}

#[test]
fn only_a_recent_primary_is_accepted() {
    let good = Server {
        version: 140_000,
        version_name: "14.0",
        encoding: "LATIN1",
        standby: false,
        read_only: true,
        marked: true,
    };
    assert!(good.judge(false).is_ok() && good.judge(true).is_err());
    let old = Server { version: 130_020, version_name: "13.20", ..good }.judge(false).unwrap_err();
    assert!(old.definite && old.message.contains("13.20"));
    assert!(Server { encoding: "SQL_ASCII", ..good }.judge(false).unwrap_err().definite);
    assert!(!Server { standby: true, ..good }.judge(false).unwrap_err().definite);
}
