//! Who may ask.

use crate::refusal::{Result, refuse};
use crate::settings::Auth;
use hyper::HeaderMap;
use hyper::header::{AUTHORIZATION, HOST, ORIGIN};
use hyper::http::uri::Authority;
use std::net::IpAddr;
use subtle::ConstantTimeEq;

/// A probe of the server's health needs no token, since Kubernetes has no good way to give it one.
pub(crate) fn check_token(auth: &Auth, headers: &HeaderMap, is_probe: bool) -> Result<()> {
    let Auth::Token(token) = auth else { return Ok(()) };
    let Some(given) = headers.get(AUTHORIZATION) else {
        if is_probe {
            return Ok(());
        }
        refuse!(BadToken, "this server needs a token: send the header `Authorization: Bearer TOKEN`");
    };
    match given.as_bytes().split_at_checked("Bearer ".len()) {
        Some((scheme, given)) if scheme.eq_ignore_ascii_case(b"Bearer ") => {
            if !bool::from(given.trim_ascii().ct_eq(token.as_bytes())) {
                refuse!(BadToken, "the token is wrong");
            }
            Ok(())
        }
        _ => refuse!(BadToken, "the header `Authorization` must start with `Bearer`"),
    }
}

/// Whether no other site's DNS could have sent a browser here under this name.
fn cannot_be_rebound(host: &[u8]) -> bool {
    Authority::try_from(host).is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']).trim_end_matches('.');
        name.parse::<IpAddr>().is_ok()
            || name.rsplit('.').next().is_some_and(|last| last.eq_ignore_ascii_case("localhost"))
    })
}

/// Keeps web pages out. A page can also point its own name at this address, and so be of the same origin.
pub(crate) fn check_origin(auth: &Auth, headers: &HeaderMap) -> Result<()> {
    let (host, origin) = (headers.get(HOST), headers.get(ORIGIN));
    let authority = origin.map(|origin| Some(origin.to_str().ok()?.split_once("://")?.1.as_bytes()));
    let is_own = |authority: Option<&[u8]>| {
        authority.zip(host).is_some_and(|(it, host)| it.eq_ignore_ascii_case(host.as_bytes()))
    };
    let is_from_other_site = headers.get("sec-fetch-site").is_some_and(|site| site != "same-origin" && site != "none");
    if is_from_other_site || !authority.is_none_or(is_own) {
        refuse!(Forbidden, "requests from web pages of another origin are refused");
    }
    match (auth, host.filter(|host| !cannot_be_rebound(host.as_bytes()))) {
        (Auth::Local, Some(host)) => refuse!(
            Forbidden,
            "this server answers only to localhost and to IP addresses: for {host:?}, start it with --token-file or --no-auth"
        ),
        (Auth::Open, Some(_)) if origin.is_some() => {
            refuse!(Forbidden, "web pages may use only a server that has a token")
        }
        _ => Ok(()),
    }
}
