//! Gives freed memory back to the system.

/// glibc keeps freed pages that lie below any live allocation until it is told to let go.
pub(crate) fn return_free_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    #[allow(unsafe_code)]
    // SAFETY: `malloc_trim` takes no pointer, locks each arena itself, and touches free chunks only.
    unsafe {
        libc::malloc_trim(0);
    }
}
