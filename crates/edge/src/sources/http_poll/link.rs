//! The `Link` header, by which many APIs name their next page.

/// From a header such as `<?page=1>; rel="prev", <?page=3>; rel="next"`.
pub fn next_link(header: &str) -> Option<&str> {
    let mut links = header.split('<').filter_map(|link| link.split_once('>'));
    let (link, _) = links.find(|(_, parameters)| parameters.split(';').any(is_rel_next))?;
    Some(link)
}

fn is_rel_next(parameter: &str) -> bool {
    let Some((name, value)) = parameter.split_once('=') else {
        return false;
    };
    let mut relations = value.split(['"', ' ', ',']);
    name.trim().eq_ignore_ascii_case("rel")
        && relations.any(|relation| relation.eq_ignore_ascii_case("next"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_next_link_is_found_among_others() {
        assert_eq!(
            next_link(r#"</a?x=1,2>; rel="prev", </b?x=3;4>; title="x"; rel="last next""#),
            Some("/b?x=3;4")
        );
        assert_eq!(next_link("</a>;rel=next, </b>;rel=last"), Some("/a"));
        assert_eq!(next_link(r#"</next>; rel="prev"; title="next""#), None);
    }
}
