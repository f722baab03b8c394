//! Certificate requests, and the certificates that answer them.
//!
//! Those are encoded here because `rcgen` keeps only one organization of a subject, and organizations are groups.

use std::time::Duration;

use rcgen::SigningKey;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, CertificateSigningRequestDer};
use time::OffsetDateTime;
use x509_parser::prelude::{FromDer, GeneralName, ParsedExtension, X509Certificate, X509CertificationRequest};

use crate::{Authority, Error};

const CLOCK_SKEW: Duration = Duration::from_secs(300);

const BIT_STRING: u8 = 0x03;
const OCTET_STRING: u8 = 0x04;
const OID: u8 = 0x06;
const SEQUENCE: u8 = 0x30;
const ECDSA_WITH_SHA256: &[u8] = &[0x2a, 0x86, 0x48, 0xce, 0x3d, 0x04, 0x03, 0x02];
const EMAIL: u8 = 0x81;
const HOST: u8 = 0x82;
const URI: u8 = 0x86;
const ADDRESS: u8 = 0x87;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum RequestError {
    #[error("must be a PEM block of the type CERTIFICATE REQUEST")]
    Pem,
    #[error("must hold a PKCS #10 request")]
    Malformed,
    #[error("must be signed with its own key: RSA of at least 2048 bits, ECDSA P-256 or P-384, or Ed25519")]
    Signature,
}

/// A request whose author has proved to hold its key.
pub struct Request {
    pub common_name: String,
    pub organizations: Vec<String>,
    /// Each with its tag.
    alternative_names: Vec<(u8, Vec<u8>)>,
    subject: Vec<u8>,
    public_key: Vec<u8>,
}

/// What a certificate may be used for, besides signing.
#[derive(Clone, Copy)]
pub struct Purpose {
    /// Otherwise it is a client's.
    pub serves: bool,
    pub enciphers_keys: bool,
}

impl Request {
    pub fn parse(pem: &[u8]) -> Result<Self, RequestError> {
        let der = CertificateSigningRequestDer::from_pem_slice(pem).map_err(|_| RequestError::Pem)?;
        let (_, request) = X509CertificationRequest::from_der(&der).map_err(|_| RequestError::Malformed)?;
        request.verify_signature().map_err(|_| RequestError::Signature)?;
        let names = request.requested_extensions().into_iter().flatten().flat_map(|extension| match extension {
            ParsedExtension::SubjectAlternativeName(names) => &names.general_names[..],
            _ => &[],
        });
        let names = names.filter_map(|name| match name {
            GeneralName::RFC822Name(text) => Some((EMAIL, text.as_bytes().into())),
            GeneralName::DNSName(text) => Some((HOST, text.as_bytes().into())),
            GeneralName::URI(text) => Some((URI, text.as_bytes().into())),
            GeneralName::IPAddress(bytes) => Some((ADDRESS, bytes.to_vec())),
            _ => None,
        });
        let info = &request.certification_request_info;
        // The subject is read as `Peer` will read it.
        Ok(Self {
            common_name: info.subject.iter_common_name().last().and_then(|it| it.as_str().ok()).unwrap_or("").into(),
            organizations: info.subject.iter_organization().filter_map(|it| it.as_str().ok()).map(Into::into).collect(),
            alternative_names: names.collect(),
            subject: info.subject.as_raw().into(),
            public_key: info.subject_pki.raw.into(),
        })
    }

    /// Whether it names a host or an address.
    pub fn names_hosts(&self) -> bool {
        self.alternative_names.iter().any(|(tag, _)| [HOST, ADDRESS].contains(tag))
    }

    /// Whether it names a mailbox or a URI.
    pub fn names_others(&self) -> bool {
        self.alternative_names.iter().any(|(tag, _)| [EMAIL, URI].contains(tag))
    }
}

impl Authority {
    /// A certificate in PEM. Of the request's extensions, only the alternative names are taken.
    pub fn sign(&self, request: &Request, purpose: Purpose, lifetime: Duration) -> Result<String, Error> {
        let own = CertificateDer::from_pem_slice(self.certificate().as_bytes())?;
        let (_, own) = X509Certificate::from_der(&own).map_err(|_| rcgen::Error::CouldNotParseCertificate)?;
        let (now, mut serial) = (OffsetDateTime::now_utc(), [0; 16]);
        aws_lc_rs::rand::fill(&mut serial)?;
        let until = (now + lifetime).min(own.validity().not_after.to_datetime());
        let algorithm = der(SEQUENCE, &[&der(OID, &[ECDSA_WITH_SHA256])]);
        let content = der(
            SEQUENCE,
            &[
                &der(0xa0, &[&der(0x02, &[&[2]])]), // Version 3
                &der(0x02, &[&[1], &serial]),
                &algorithm,
                own.subject().as_raw(),
                &der(SEQUENCE, &[&encode_time(now - CLOCK_SKEW), &encode_time(until)]),
                &request.subject,
                &request.public_key,
                &der(0xa3, &[&der(SEQUENCE, &[&extensions(request, purpose, &own)])]),
            ],
        );
        let signature = der(BIT_STRING, &[&[0], &self.key().sign(&content)?]);
        Ok(encode_pem(&der(SEQUENCE, &[&content, &algorithm, &signature])))
    }
}

/// When the first of these certificates runs out, in Unix seconds. `None` unless there are some, and all can be read.
pub fn expiry(pem: &[u8]) -> Option<i64> {
    CertificateDer::pem_slice_iter(pem)
        .map(|der| crate::brought::expiry(&der.ok()?))
        .collect::<Option<Vec<_>>>()?
        .first()
        .copied()
}

/// The numbers are those of RFC 5280, below the identifier 2.5.29.
fn extensions(request: &Request, purpose: Purpose, issuer: &X509Certificate) -> Vec<u8> {
    let extension = |number: u8, critical: bool, value: Vec<u8>| {
        let critical: &[u8] = if critical { &[0x01, 1, 0xff] } else { &[] };
        der(SEQUENCE, &[&der(OID, &[&[0x55, 0x1d, number]]), critical, &der(OCTET_STRING, &[&value])])
    };
    let key_usage = der(BIT_STRING, &[if purpose.enciphers_keys { &[5, 0xa0] } else { &[7, 0x80] }]);
    let role = der(OID, &[&[0x2b, 6, 1, 5, 5, 7, 3, if purpose.serves { 1 } else { 2 }]]);
    let not_an_authority = extension(19, true, der(SEQUENCE, &[]));
    let mut all = vec![extension(15, true, key_usage), extension(37, false, der(SEQUENCE, &[&role])), not_an_authority];
    all.extend(issuer.extensions().iter().find_map(|own| match own.parsed_extension() {
        ParsedExtension::SubjectKeyIdentifier(id) => Some(extension(35, false, der(SEQUENCE, &[&der(0x80, &[id.0])]))),
        _ => None,
    }));
    let names: Vec<u8> = request.alternative_names.iter().flat_map(|(tag, name)| der(*tag, &[name])).collect();
    all.extend((!names.is_empty()).then(|| extension(17, false, der(SEQUENCE, &[&names]))));
    all.concat()
}

fn encode_time(at: OffsetDateTime) -> Vec<u8> {
    let rest = [at.month().into(), at.day(), at.hour(), at.minute(), at.second()].map(|part: u8| format!("{part:02}"));
    let text = format!("{}{}Z", at.year(), rest.concat()).into_bytes();
    // Years before 2050 must have two digits.
    if at.year() < 2050 { der(0x17, &[&text[2..]]) } else { der(0x18, &[&text]) }
}

fn der(tag: u8, parts: &[&[u8]]) -> Vec<u8> {
    let content = parts.concat();
    let mut length: Vec<u8> = content.len().to_be_bytes().into_iter().skip_while(|byte| *byte == 0).collect();
    match content.len() {
        0 => length.push(0),
        1..0x80 => {}
        _ => length.insert(0, 0x80 | length.len().to_le_bytes()[0]),
    }
    [&[tag], &length[..], &content].concat()
}

fn encode_pem(certificate: &[u8]) -> String {
    use base64::Engine;
    let lines = certificate.chunks(48).map(|line| base64::engine::general_purpose::STANDARD.encode(line) + "\n");
    format!("-----BEGIN CERTIFICATE-----\n{}-----END CERTIFICATE-----\n", lines.collect::<String>())
}
