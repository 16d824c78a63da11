//! Names derived from other names.

use data_encoding::BASE32_NOPAD;
use sha3::{Shake128, digest::ExtendableOutput};

fn shake<const BYTES: usize>(parts: &[&str]) -> String {
    let mut bytes = [0; BYTES];
    Shake128::digest_xof(parts.join("/"), &mut bytes);
    BASE32_NOPAD.encode(&bytes).to_ascii_lowercase()
}

/// OpenControlPlane's eight-character name hash. Forty bits can collide, so callers need a fallback.
pub fn hash(parts: &[&str]) -> String {
    shake::<5>(parts)
}

/// A sixteen-character hash, for names that must not collide.
pub fn long_hash(parts: &[&str]) -> String {
    shake::<10>(parts)
}

/// A collision-resistant hash, for uses where a user could gain something by finding two texts with the same hash.
pub fn digest(text: &str) -> String {
    shake::<25>(&[text])
}

/// Turns any text into a DNS label of at most `limit` characters. Different texts may give the same label.
pub fn slug(text: &str, limit: usize) -> String {
    let safe = |c: char| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '-' };
    let slug: String = text.chars().map(safe).skip_while(|c| *c == '-').take(limit).collect();
    match slug.trim_end_matches('-') {
        "" => "x".into(),
        slug => slug.into(),
    }
}

/// Shortens a name to at most `limit` characters. A name that fits is returned unchanged. A longer one is truncated,
/// and ends in a hash of the whole name.
pub fn shorten(name: &str, limit: usize) -> String {
    if name.len() <= limit {
        return name.into();
    }
    let start: String = name.chars().take(limit - 10).collect();
    format!("{}--{}", start.trim_end_matches(['-', '.']), hash(&[name]))
}

/// Shortens a long text for use in a message, by leaving out its middle.
pub fn abridge(text: &str) -> String {
    const KEPT: usize = 300;
    if text.len() <= 3 * KEPT {
        return text.into();
    }
    format!("{}…{}", &text[..text.floor_char_boundary(KEPT)], &text[text.ceil_char_boundary(text.len() - KEPT)..])
}

/// The names for an AccessRequest's Secret: the usual name, and a fallback for when another Secret has that name.
pub fn kubeconfig_secrets(request: &str, uid: &str) -> [String; 2] {
    let usual = format!("{}.kubeconfig", shorten(request, 52));
    let fallback = format!("{usual}-{}", long_hash(&[uid]));
    [usual, fallback]
}

/// The name of a private grant's Secret, and of the Role and the RoleBinding that let its user read it.
pub fn private_secret(namespace: &str, request: &str, uid: &str) -> String {
    format!("{}-{}", slug(request, 40), long_hash(&[namespace, request, uid]))
}

/// The name of the cluster, the user and the context in an AccessRequest's kubeconfig. It is different for each
/// request, so that their kubeconfigs can be merged.
pub fn context(plane: &str, namespace: &str, request: &str) -> String {
    format!("{request}.{namespace}.{plane}")
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;
    use crate::{DnsLabel, meta::dns::check_subdomain};

    #[test]
    fn hashes_match_opencontrolplane() {
        assert_eq!(hash(&["example"]), "epgccknc");
        assert_eq!(hash(&["default", "example"]), "fphxsdub");
    }

    #[test]
    fn a_long_text_keeps_its_ends() {
        assert_eq!(abridge("größe"), "größe");
        assert_eq!(abridge(&format!("<{}>", "ö".repeat(1000))), format!("<{0}…{0}>", "ö".repeat(149)));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn any_text_gives_a_label(text in ".{0,80}") {
            prop_assert!(slug(&text, 20).parse::<DnsLabel>().is_ok());
        }

        #[test]
        fn any_request_name_gives_valid_secret_names(name in "([a-z]([a-z-]{0,8}[a-z])?\\.){0,22}[a-z]") {
            for secret in kubeconfig_secrets(&name, "uid") {
                prop_assert!(check_subdomain(&secret).is_ok(), "{}", secret);
            }
        }
    }
}
