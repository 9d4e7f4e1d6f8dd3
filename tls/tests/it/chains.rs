//! Which chains a trust store admits, and what it says of the others.

use std::time::Duration;

use midge_tls::{Purpose, TrustStore, has_name, pem};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, CidrSubnet, CustomExtension, DnType,
    ExtendedKeyUsagePurpose, GeneralSubtree, IsCa, KeyPair, KeyUsagePurpose, NameConstraints,
    date_time_ymd,
};
use rustls::pki_types::{CertificateDer, UnixTime};

type Holder = CertifiedIssuer<'static, KeyPair>;

/// 2030-01-01, when the fixtures are valid.
const NOW: UnixTime = UnixTime::since_unix_epoch(Duration::from_secs(1_893_456_000));

fn leaf(name: &str, hosts: &[&str]) -> CertificateParams {
    let hosts: Vec<_> = hosts.iter().map(ToString::to_string).collect();
    let mut params = CertificateParams::new(hosts).unwrap();
    params.distinguished_name.push(DnType::CommonName, name);
    params
}

fn authority(name: &str) -> CertificateParams {
    with(leaf(name, &[]), |params| params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained))
}

fn with(
    mut params: CertificateParams,
    change: impl Fn(&mut CertificateParams),
) -> CertificateParams {
    change(&mut params);
    params
}

fn expired(params: CertificateParams) -> CertificateParams {
    with(params, |params| params.not_after = date_time_ymd(2029, 12, 31))
}

fn self_signed(params: CertificateParams) -> Holder {
    CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
}

fn issue(issuer: &Holder, params: CertificateParams) -> Holder {
    CertifiedIssuer::signed_by(params, KeyPair::generate().unwrap(), issuer).unwrap()
}

fn ders(holders: &[&Holder]) -> Vec<CertificateDer<'static>> {
    holders.iter().map(|holder| holder.der().clone()).collect()
}

/// `admitted`, or the text of the refusal.
fn verdict(
    trusted: &[CertificateDer<'_>],
    chain: &[CertificateDer<'_>],
    purpose: Purpose,
) -> String {
    let outcome = TrustStore::new(trusted).verify(&chain[0], &chain[1..], purpose, NOW);
    outcome.map_or_else(|refusal| refusal.to_string(), |()| "admitted".into())
}

#[track_caller]
fn expect(trusted: &[&Holder], chain: &[&Holder], wanted: &str) {
    for purpose in [Purpose::Client, Purpose::Server] {
        let verdict = verdict(&ders(trusted), &ders(chain), purpose);
        assert!(verdict.contains(wanted), "{purpose:?}: {verdict}");
    }
}

#[test]
fn a_trusted_certificate_that_is_no_authority_admits_only_itself() {
    let root = self_signed(authority("root"));
    for marking in [IsCa::NoCa, IsCa::ExplicitNoCa] {
        let params = with(leaf("guest", &["guest.test"]), |params| params.is_ca = marking);
        for guest in [self_signed(params.clone()), issue(&root, params)] {
            let admin = issue(&guest, leaf("admin", &[]));
            expect(&[&guest], &[&guest], "admitted");
            expect(&[&guest], &[&admin], "is not a certificate authority");
            expect(&[&guest], &[&admin, &guest], "is not a certificate authority");
            expect(&[&guest], &[&self_signed(leaf("guest", &[]))], "names itself as its issuer");
        }
    }
}

#[test]
fn an_intermediate_must_be_an_authority_that_may_sign_certificates() {
    let root = self_signed(authority("root"));
    let signs_data = with(authority("middle"), |params| {
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    });
    for params in [leaf("middle", &[]), signs_data] {
        let middle = issue(&root, params);
        expect(&[&root], &[&issue(&middle, leaf("app", &[])), &middle], "invalid peer certificate");
    }
}

#[test]
fn every_certificate_of_the_path_must_be_current() {
    let (root, old_root) = (self_signed(authority("root")), self_signed(expired(authority("old"))));
    let old_middle = issue(&root, expired(authority("middle")));
    let (app, date) = (|| leaf("app", &[]), ") expired on 2029-12-31T00:00:00Z");
    expect(&[&old_root], &[&issue(&old_root, app())], date);
    expect(&[&old_root], &[&old_root], "it expired on");
    expect(&[&root], &[&issue(&old_middle, app()), &old_middle], date);
    expect(&[&old_middle], &[&issue(&old_middle, app())], date);
    expect(&[&root], &[&issue(&root, expired(app()))], "it expired on");
    let early = with(app(), |params| params.not_before = date_time_ymd(2030, 1, 2));
    expect(&[&root], &[&issue(&root, early)], "it is not valid yet");
}

#[test]
fn a_renewed_or_rekeyed_authority_works_beside_its_predecessor() {
    let old = self_signed(expired(authority("root")));
    let same_key = KeyPair::from_pem(&old.key().serialize_pem()).unwrap();
    let renewed = CertifiedIssuer::self_signed(authority("root"), same_key).unwrap();
    let rekeyed = self_signed(authority("root"));
    for issuer in [&old, &rekeyed] {
        let app = issue(issuer, leaf("app", &[]));
        expect(&[&old, &renewed, &rekeyed], &[&app], "admitted");
        expect(&[&rekeyed, &renewed, &old], &[&app], "admitted");
    }
    expect(&[&old, &rekeyed], &[&issue(&old, leaf("app", &[]))], "expired on");
    expect(&[&renewed], &[&issue(&rekeyed, leaf("app", &[]))], "no trusted authority");
}

#[test]
fn intermediates_come_in_any_order_and_may_be_trusted_themselves() {
    let root = self_signed(authority("root"));
    let upper = issue(&root, authority("upper"));
    let lower = issue(&upper, authority("lower"));
    let (app, stray) = (issue(&lower, leaf("app", &[])), self_signed(authority("stray")));
    expect(&[&root], &[&app, &root, &upper, &stray, &lower], "admitted");
    expect(&[&upper], &[&app, &lower], "admitted");
    expect(&[&root], &[&app, &lower], "an intermediate is missing");
    expect(&[&stray], &[&app, &lower, &upper, &root], "no trusted authority");
}

#[test]
fn authority_marks_and_critical_policies_are_accepted_but_unknown_critical_extensions_are_not() {
    let critical = |params, id: &[u64]| {
        // A list with the one policy "any".
        let mut extension =
            CustomExtension::from_oid_content(id, b"0\x080\x06\x06\x04U\x1d \0".into());
        extension.set_criticality(true);
        with(params, |params| params.custom_extensions.push(extension.clone()))
    };
    let (root, policies) = (self_signed(authority("root")), [2, 5, 29, 32]);
    let middle = issue(&root, critical(authority("middle"), &policies));
    let app = issue(&middle, critical(authority("app"), &policies));
    expect(&[&root], &[&app, &middle], "admitted");
    let odd = issue(&root, critical(leaf("app", &[]), &[1, 2, 3, 4]));
    expect(&[&root], &[&odd], "unhandled critical extension");
}

#[test]
fn a_path_length_binds_even_the_trusted_authority() {
    let limited = || {
        with(authority("limited"), |params| {
            params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        })
    };
    let root = self_signed(authority("root"));
    let (limited_root, limited_middle) = (self_signed(limited()), issue(&root, limited()));
    for (trusted, limited) in [(&limited_root, &limited_root), (&root, &limited_middle)] {
        let extra = issue(limited, authority("extra"));
        expect(&[trusted], &[&issue(limited, leaf("app", &[])), limited], "admitted");
        expect(&[trusted], &[&issue(&extra, leaf("app", &[])), &extra, limited], "path length");
    }
}

#[test]
fn name_constraints_bind_host_names_and_addresses() {
    let root = self_signed(with(authority("root"), |params| {
        params.name_constraints = Some(NameConstraints {
            permitted_subtrees: vec![
                GeneralSubtree::DnsName("shop.test".into()),
                GeneralSubtree::IpAddress(CidrSubnet::from_v4_prefix([10, 0, 0, 0], 8)),
            ],
            excluded_subtrees: vec![GeneralSubtree::DnsName("admin.shop.test".into())],
        });
    }));
    expect(&[&root], &[&issue(&root, leaf("app", &["a.shop.test", "10.1.2.3"]))], "admitted");
    expect(&[&root], &[&issue(&root, leaf("jo.doe", &[]))], "admitted");
    for host in ["bank.test", "admin.shop.test", "192.0.2.1"] {
        expect(&[&root], &[&issue(&root, leaf("app", &["a.shop.test", host]))], "name constraints");
    }
}

#[test]
fn key_usages_must_allow_the_side() {
    let root = self_signed(authority("root"));
    let admits = |chain: &[&Holder]| {
        [Purpose::Client, Purpose::Server]
            .map(|purpose| verdict(&ders(&[&root]), &ders(chain), purpose) == "admitted")
    };
    let only = |params, usage: ExtendedKeyUsagePurpose| {
        issue(&root, with(params, |params| params.extended_key_usages = vec![usage.clone()]))
    };
    assert_eq!(
        admits(&[&only(leaf("a", &[]), ExtendedKeyUsagePurpose::ClientAuth)]),
        [true, false]
    );
    assert_eq!(
        admits(&[&only(leaf("a", &[]), ExtendedKeyUsagePurpose::ServerAuth)]),
        [false, true]
    );
    let middle = only(authority("middle"), ExtendedKeyUsagePurpose::ServerAuth);
    assert_eq!(admits(&[&issue(&middle, leaf("a", &[])), &middle]), [false, true]);
    let signs_lists =
        with(authority("a"), |params| params.key_usages = vec![KeyUsagePurpose::CrlSign]);
    expect(&[&root], &[&issue(&root, signs_lists)], "key usages that exclude");
}

#[test]
fn weak_signatures_and_keys_are_refused() {
    let read = |file: &str| pem::certificates(file.as_bytes()).unwrap();
    let trusted = read(include_str!("fixtures/authority.pem"));
    for (file, wanted) in [
        (include_str!("fixtures/sha256.pem"), "admitted"),
        (include_str!("fixtures/pss.pem"), "admitted"),
        (include_str!("fixtures/sha1.pem"), "obsolete"),
        (include_str!("fixtures/md5.pem"), "invalid peer certificate"),
        (include_str!("fixtures/rsa1024.pem"), "1024 bits"),
    ] {
        let verdict = verdict(&trusted, &read(file), Purpose::Client);
        assert!(verdict.contains(wanted), "{verdict}");
    }
}

#[test]
fn only_alternative_names_count_as_host_names() {
    let node = self_signed(leaf("common.test", &["*.shop.test", "Node.test", "10.0.0.1", "::1"]));
    let names = |holder: &Holder, host: &str| has_name(holder.der(), &host.try_into().unwrap());
    for host in ["a.shop.test", "node.TEST", "node.test.", "10.0.0.1", "0::1"] {
        assert!(names(&node, host), "{host}");
    }
    for host in ["common.test", "shop.test", "a.b.shop.test", "10.0.0.2"] {
        assert!(!names(&node, host), "{host}");
    }
    assert!(!names(&self_signed(leaf("common.test", &[])), "common.test"));
}

#[test]
fn no_damaged_certificate_is_admitted() {
    let root = self_signed(authority("root"));
    let (trusted, good) = (ders(&[&root]), issue(&root, leaf("app", &["a.test"])).der().to_vec());
    for at in 0..good.len() {
        let mut flipped = good.clone();
        flipped[at] ^= 0x10;
        for damaged in [flipped, good[..at].to_vec(), [&good, &good[..=at]].concat()] {
            assert_ne!(verdict(&trusted, &[damaged.into()], Purpose::Client), "admitted", "{at}");
        }
    }
}

#[test]
fn a_refusal_is_one_short_line_whatever_the_certificate_says() {
    let stranger = self_signed(leaf(&"\n\x1b[2J".repeat(2000), &[]));
    let verdict = verdict(&[], &ders(&[&stranger]), Purpose::Client);
    assert!(verdict.len() < 1500 && !verdict.contains(char::is_control), "{verdict}");
}
