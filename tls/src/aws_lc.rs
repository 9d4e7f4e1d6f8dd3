//! A safe interface to AWS-LC's X.509 functions. It holds all of the crate's `unsafe`.
//!
//! aws-lc-rs does not wrap these functions. The `openssl` crate does, but would build a second
//! AWS-LC, and need CMake and libclang for it.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_int};
use std::ptr::{self, NonNull};

use aws_lc_sys as sys;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};

/// A non-null object of AWS-LC, which is freed on drop.
struct Owned<T> {
    pointer: NonNull<T>,
    free: unsafe extern "C" fn(*mut T),
}

impl<T> Owned<T> {
    /// # Safety
    /// `pointer` is null, or a reference that the caller owns and that `free` releases.
    unsafe fn new(pointer: *mut T, free: unsafe extern "C" fn(*mut T)) -> Option<Self> {
        NonNull::new(pointer).map(|pointer| Self { pointer, free })
    }

    fn get(&self) -> *mut T {
        self.pointer.as_ptr()
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: `new` was promised that `free` releases this reference.
        unsafe { (self.free)(self.get()) }
    }
}

/// A parsed certificate.
pub(crate) struct X509 {
    parsed: Owned<sys::X509>,
    pub der: CertificateDer<'static>,
}

// SAFETY: an `X509` belongs to no thread, and its reference count is atomic.
unsafe impl Send for X509 {}
// SAFETY: nothing here changes a parsed certificate, and AWS-LC locks the caches inside one.
unsafe impl Sync for X509 {}

impl X509 {
    /// `None` unless `der` is exactly one certificate.
    pub fn parse(der: &CertificateDer<'_>) -> Option<Self> {
        let (mut cursor, len) = (der.as_ptr(), der.len().try_into().ok()?);
        // SAFETY: `cursor` points to `len` bytes. The result is a new object that borrows none.
        let parsed = unsafe {
            Owned::new(sys::d2i_X509(ptr::null_mut(), &mut cursor, len), sys::X509_free)
        }?;
        (cursor == der.as_ptr_range().end).then(|| Self { parsed, der: der.clone().into_owned() })
    }

    /// Whether names and key identifiers make this the issuer of `other`. No signature is checked.
    pub fn may_have_issued(&self, other: &Self) -> bool {
        // SAFETY: both certificates are alive.
        unsafe { sys::X509_check_issued(self.parsed.get(), other.parsed.get()) == sys::X509_V_OK }
    }

    /// Whether `name` is among the alternative names. The common name does not count.
    pub fn has_name(&self, name: &ServerName<'_>) -> bool {
        let (certificate, flags) = (self.parsed.get(), sys::X509_CHECK_FLAG_NEVER_CHECK_SUBJECT);
        let found = match name {
            ServerName::DnsName(host) => {
                let host = host.as_ref().trim_end_matches('.');
                let (text, len) = (host.as_ptr().cast(), host.len());
                // SAFETY: `text` points to `len` bytes, and a DNS name is never empty.
                unsafe { sys::X509_check_host(certificate, text, len, flags as _, ptr::null_mut()) }
            }
            ServerName::IpAddress(address) => {
                let octets = match (*address).into() {
                    std::net::IpAddr::V4(address) => address.octets().to_vec(),
                    std::net::IpAddr::V6(address) => address.octets().to_vec(),
                };
                // SAFETY: the pointer and the length are those of `octets`.
                unsafe { sys::X509_check_ip(certificate, octets.as_ptr(), octets.len(), 0) }
            }
            _ => 0,
        };
        found == 1
    }
}

/// Why `X509_verify_cert` refused a chain.
pub(crate) struct Failure<'a> {
    /// One of the `X509_V_ERR_` constants.
    pub code: c_int,
    /// The certificate at fault.
    pub culprit: &'a X509,
}

impl Failure<'_> {
    /// AWS-LC's words for the code.
    pub fn text(&self) -> String {
        // SAFETY: the function returns a static C string for any number.
        let text = unsafe { CStr::from_ptr(sys::X509_verify_cert_error_string(self.code.into())) };
        text.to_string_lossy().into_owned()
    }
}

/// Builds and validates a path from `leaf` to `anchor`, and returns it with the leaf first.
///
/// `purpose` is one of the `X509_PURPOSE_` constants. The anchor need not be self-signed.
pub(crate) fn verify<'a>(
    leaf: &'a X509,
    intermediates: &'a [X509],
    anchor: &'a X509,
    purpose: c_int,
    now: UnixTime,
) -> Result<Vec<&'a X509>, Failure<'a>> {
    let out_of_memory = || Failure { code: sys::X509_V_ERR_OUT_OF_MEM, culprit: leaf };
    let find = |pointer: *mut sys::X509| {
        [leaf, anchor].into_iter().chain(intermediates).find(|known| known.parsed.get() == pointer)
    };
    let untrusted = stack(intermediates).ok_or_else(out_of_memory)?;
    let trusted = stack(std::slice::from_ref(anchor)).ok_or_else(out_of_memory)?;
    // SAFETY: the context borrows the store, the stacks and the certificates. It is declared
    // after them, and so is freed first. The pointers that it returns are only compared.
    unsafe {
        let store = Owned::new(sys::X509_STORE_new(), sys::X509_STORE_free);
        let store = store.ok_or_else(out_of_memory)?;
        let owner = Owned::new(sys::X509_STORE_CTX_new(), sys::X509_STORE_CTX_free);
        let owner = owner.ok_or_else(out_of_memory)?;
        let context = owner.get();
        if sys::X509_STORE_CTX_init(context, store.get(), leaf.parsed.get(), untrusted.get().cast())
            != 1
            || sys::X509_STORE_CTX_set_purpose(context, purpose) != 1
        {
            return Err(out_of_memory());
        }
        sys::X509_STORE_CTX_set0_trusted_stack(context, trusted.get().cast());
        sys::X509_STORE_CTX_set_flags(context, sys::X509_V_FLAG_PARTIAL_CHAIN as _);
        // Else a common name such as `jo.doe` would have to obey the constraints on host names.
        sys::X509_VERIFY_PARAM_set_hostflags(
            sys::X509_STORE_CTX_get0_param(context),
            sys::X509_CHECK_FLAG_NEVER_CHECK_SUBJECT as _,
        );
        sys::X509_STORE_CTX_set_time_posix(context, 0, now.as_secs().cast_signed());
        if sys::X509_verify_cert(context) != 1 {
            return Err(Failure {
                code: sys::X509_STORE_CTX_get_error(context),
                culprit: find(sys::X509_STORE_CTX_get_current_cert(context)).unwrap_or(leaf),
            });
        }
        let path = sys::X509_STORE_CTX_get0_chain(context).cast();
        (0..sys::OPENSSL_sk_num(path))
            .map(|index| find(sys::OPENSSL_sk_value(path, index).cast()))
            .collect::<Option<_>>()
            .ok_or(Failure { code: sys::X509_V_ERR_UNSPECIFIED, culprit: leaf })
    }
}

/// A list of pointers to `certificates`, which it does not own.
fn stack(certificates: &[X509]) -> Option<Owned<sys::OPENSSL_STACK>> {
    // SAFETY: the stack is new, and freeing it leaves its items alone.
    let stack = unsafe { Owned::new(sys::OPENSSL_sk_new_null(), sys::OPENSSL_sk_free) }?;
    // SAFETY: the stack is alive, and only stores the pointer.
    let push = |item: &X509| unsafe { sys::OPENSSL_sk_push(stack.get(), item.parsed.get().cast()) };
    certificates.iter().all(|item| push(item) != 0).then_some(stack)
}
