//! How much memory the process may use.
//!
//! Nothing here reads `/proc/meminfo`, which systemd's `ProcSubset=pid` hides.

use std::fs;
use std::path::Path;

use rustix::process::{Resource, getrlimit};

/// The least of the machine's memory, the cgroup's limit, `ulimit -v` and `ulimit -d`.
pub(crate) fn usable_memory() -> usize {
    let memberships = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let limits = [
        physical_memory(),
        cgroup_limit(&memberships, Path::new("/sys/fs/cgroup")),
        getrlimit(Resource::As).current,
        getrlimit(Resource::Data).current,
    ];
    let least = limits.into_iter().flatten().filter(|&bytes| bytes > 0).min();
    least.and_then(|bytes| bytes.try_into().ok()).unwrap_or(usize::MAX)
}

#[cfg(target_os = "linux")]
fn physical_memory() -> Option<u64> {
    let system = rustix::system::sysinfo();
    (u128::from(system.totalram) * u128::from(system.mem_unit)).try_into().ok()
}

#[cfg(not(target_os = "linux"))]
fn physical_memory() -> Option<u64> {
    let mut system = sysinfo::System::new().ok()?;
    system.refresh_memory();
    Some(system.total_memory())
}

/// The least limit of the cgroups in `memberships` and their ancestors, in version 1 or 2.
///
/// A container may see only its own cgroup, mounted as the root, so missing folders are skipped.
fn cgroup_limit(memberships: &str, mount: &Path) -> Option<u64> {
    let limit_of = |membership: &str| {
        let (controllers, path) = membership.split_once(':')?.1.split_once(":/")?;
        let (hierarchy, file) = match controllers {
            "" => ("", "memory.max"),
            _ if controllers.split(',').any(|name| name == "memory") => {
                ("memory", "memory.limit_in_bytes")
            }
            _ => return None,
        };
        let read = |group| fs::read_to_string(mount.join(hierarchy).join(group).join(file)).ok();
        Path::new(path).ancestors().filter_map(|group| read(group)?.trim().parse().ok()).min()
    };
    memberships.lines().filter_map(limit_of).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_strictest_enclosing_cgroup_sets_the_limit() {
        let mount = tempfile::tempdir().unwrap();
        for (file, limit) in [
            ("slice/memory.max", "2000\n"),
            ("slice/free/memory.max", "max\n"),
            ("slice/strict/memory.max", "1000\n"),
            ("memory/memory.limit_in_bytes", "3000\n"),
        ] {
            let path = mount.path().join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, limit).unwrap();
        }
        let limit = |memberships| cgroup_limit(memberships, mount.path());
        assert_eq!(limit("0::/slice/free\n"), Some(2000));
        assert_eq!(limit("0::/slice/strict\n"), Some(1000));
        assert_eq!(limit("5:cpu:/slice\n4:memory:/docker/unmounted\n0::/\n"), Some(3000));
        assert_eq!(limit("0::/\n"), None);
    }
}
