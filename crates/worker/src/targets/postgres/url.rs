//! Splits a connection URL into libpq's parameters, as libpq does.

use std::collections::BTreeMap;

use percent_encoding::percent_decode_str;

/// Values by libpq's names. None is empty.
pub(super) type Parameters = BTreeMap<String, String>;

/// `None` if it is no such URL. A parameter in the query overrides what comes before it.
pub(super) fn parameters(url: &str) -> Option<Parameters> {
    let rest = url
        .strip_prefix("postgres://")
        .or_else(|| url.strip_prefix("postgresql://"))?;
    let (credentials, rest) = rest
        .split_once('@')
        .filter(|(before, _)| !ends_in_query(before))
        .unwrap_or(("", rest));
    let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
    let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (servers, database) = rest.split_once('/').unwrap_or((rest, ""));
    // An `@` here is the second half of a password, which must not be taken for a host's name.
    if servers.contains('@') {
        return None;
    }
    let servers: Option<Vec<_>> = servers.split(',').map(host_and_port).collect();
    let (hosts, ports): (Vec<_>, Vec<_>) = servers?.into_iter().unzip();
    let (hosts, ports) = (hosts.join(","), ports.join(","));

    let mut pairs = vec![
        ("user", user),
        ("password", password),
        ("host", &hosts),
        ("port", &ports),
        ("dbname", database),
    ];
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        pairs.push(match pair.split_once('=')? {
            // JDBC's spelling.
            ("ssl", "true") => ("sslmode", "require"),
            pair => pair,
        });
    }
    let mut parameters = Parameters::new();
    for (name, value) in pairs {
        let is_name = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'_';
        if !name.bytes().all(is_name) {
            return None;
        }
        let value = percent_decode_str(value).decode_utf8().ok()?;
        parameters.insert(name.to_owned(), value.into_owned());
    }
    parameters.retain(|_, value| !value.is_empty());
    Some(parameters)
}

/// Whether the text before an `@` is like `host/database?user=name`, and so holds no credentials.
fn ends_in_query(text: &str) -> bool {
    text.split_once('?')
        .is_some_and(|(path, query)| path.contains('/') && query.contains('='))
}

fn host_and_port(server: &str) -> Option<(&str, &str)> {
    let Some(bracketed) = server.strip_prefix('[') else {
        return Some(server.split_once(':').unwrap_or((server, "")));
    };
    match bracketed.split_once(']')? {
        (address, "") => Some((address, "")),
        (address, port) => Some((address, port.strip_prefix(':')?)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn urls_split_as_in_libpq() {
        for (url, expected) in [
            (
                "postgresql://a%40b:p%2F@[::1]:6432,db2/x%20y",
                "dbname=x y host=::1,db2 password=p/ port=6432, user=a@b",
            ),
            (
                "postgres://db:1/app?user=me@server&port=2&ssl=true",
                "dbname=app host=db port=2 sslmode=require user=me@server",
            ),
            (
                "postgres:///app?host=%2Frun%2Fpostgresql",
                "dbname=app host=/run/postgresql",
            ),
            ("postgres://u:a/b?c@db", "host=db password=a/b?c user=u"),
        ] {
            let found = parameters(url).unwrap();
            let found = found.iter().map(|(name, value)| format!("{name}={value}"));
            assert_eq!(Vec::from_iter(found).join(" "), expected);
        }
        for wrong in ["host=db", "postgres://u:p@w@db", "postgres://[::1/app"] {
            assert_eq!(parameters(wrong), None, "{wrong}");
        }
    }
}
