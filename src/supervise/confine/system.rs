//! The parts of the system that every sandbox reads. /etc and /proc are not among them as wholes:
//! one has other services' passwords, and the other has every process's arguments.

use std::path::Path;

use super::grants::Grants;
use super::paths;
use crate::sys::FileAccess;

/// Each directory, with the entries of it that are read. A final `*` matches any ending.
const READ: &[(&str, &str)] = &[
    ("/", "usr bin sbin lib lib32 lib64 snap"),
    ("/nix", "store"),
    ("/gnu", "store"),
    ("/home/linuxbrew/.linuxbrew", "bin lib opt share Cellar"),
    (
        "/etc",
        "ld.so.* ld-musl-* alternatives passwd group nsswitch.conf resolv.conf hosts host.conf \
         hostname gai.conf services protocols localtime timezone locale.alias os-release \
         lsb-release debian_version mime.types magic fonts terminfo gitconfig gitattributes \
         ca-certificates crypto-policies python* java* perl",
    ),
    ("/etc/ssl", "certs cert.pem openssl.cnf"),
    ("/etc/pki", "ca-trust"),
    ("/etc/pki/tls", "certs cert.pem openssl.cnf"),
    ("/var/lib", "ca-certificates"),
    ("/dev", "random urandom"),
    ("/proc", "self cpuinfo meminfo stat loadavg uptime version"),
    ("/proc/sys", "vm"),
    ("/sys/devices/system", "cpu"),
    ("/sys/fs", "cgroup"),
    ("/sys/kernel/mm", "transparent_hugepage"),
];

const WRITE: [&str; 3] = ["/dev/null", "/dev/zero", "/dev/full"];

pub fn grant(grants: &mut Grants) {
    for (directory, names) in READ {
        let directory = Path::new(directory);
        let (starts, whole): (Vec<_>, Vec<_>) = names.split(' ').partition(|it| it.ends_with('*'));
        whole.iter().for_each(|name| grants.add(&directory.join(name), FileAccess::Read));
        if !starts.is_empty() {
            let matches =
                |name: &str| starts.iter().any(|it| name.starts_with(it.trim_matches('*')));
            let found = paths::entries(directory).filter(|entry| matches(paths::name(entry)));
            found.for_each(|entry| grants.add(&entry, FileAccess::Read));
        }
    }
    WRITE.iter().for_each(|device| grants.add(Path::new(device), FileAccess::Write));
}
