//! The system calls that a sandbox refuses. None that reads or writes a descriptor is looked at,
//! so the kernel passes those without running the filter.

use std::collections::BTreeMap;

use landlock::ABI;
use libc::*;
use seccompiler::SeccompCmpOp::{self, Eq, MaskedEq, Ne};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCondition, SeccompFilter, SeccompRule,
};

type Result<T> = std::result::Result<T, seccompiler::Error>;

/// They reach other processes, or what the user's processes share: keys, System V objects and
/// message queues. The last few open parts of the kernel that no server needs.
const NEVER: &[c_long] = &[
    SYS_ptrace,
    SYS_process_vm_readv,
    SYS_process_vm_writev,
    SYS_process_madvise,
    SYS_pidfd_getfd,
    SYS_kcmp,
    SYS_migrate_pages,
    SYS_move_pages,
    SYS_add_key,
    SYS_request_key,
    SYS_keyctl,
    SYS_shmget,
    SYS_shmat,
    SYS_shmctl,
    SYS_semget,
    SYS_semop,
    SYS_semtimedop,
    SYS_semctl,
    SYS_msgget,
    SYS_msgsnd,
    SYS_msgrcv,
    SYS_msgctl,
    SYS_mq_open,
    SYS_mq_unlink,
    SYS_setns,
    SYS_perf_event_open,
    SYS_bpf,
    SYS_userfaultfd,
    SYS_fanotify_init,
    SYS_syslog,
];

/// They act on the process whose id is their first argument, where 0 is the caller.
const BY_PID: [c_long; 5] = [
    SYS_prlimit64,
    SYS_sched_setaffinity,
    SYS_sched_setattr,
    SYS_sched_setparam,
    SYS_sched_setscheduler,
];

/// A filter cannot see what these are asked to do. Told that they do not exist, programs use the
/// older calls.
const OPAQUE: [c_long; 5] =
    [SYS_io_uring_setup, SYS_io_uring_enter, SYS_io_uring_register, SYS_clone3, SYS_openat2];

/// The same number on every architecture.
const FCHMODAT2: c_long = 452;
/// libc has no name for it on every architecture that has it.
const SETRLIMIT: c_long = if cfg!(target_arch = "x86_64") { 160 } else { 164 };

/// The calls that only older architectures have, each with the index of one argument.
#[cfg(target_arch = "x86_64")]
mod older {
    use libc::*;
    pub const WITH_MODE: &[(c_long, u8)] = &[(SYS_chmod, 1), (SYS_creat, 1), (SYS_mknod, 1)];
    pub const WITH_FLAGS: &[(c_long, u8)] = &[(SYS_open, 1)];
}
#[cfg(not(target_arch = "x86_64"))]
mod older {
    pub const WITH_MODE: &[(libc::c_long, u8)] = &[];
    pub const WITH_FLAGS: &[(libc::c_long, u8)] = &[];
}

/// `version` is Landlock's. What an older one lacks is made up for here.
pub fn restrict(version: ABI, network: bool) -> Result<()> {
    let pid = std::process::id() as i32;
    let mut refused = Refused::default();
    NEVER.iter().for_each(|&call| refused.always(call));
    refused.sockets(network)?;
    refused.other_processes(pid)?;
    refused.set_id_files()?;
    if version < ABI::V3 {
        refused.truncation()?;
    }
    if version < ABI::V6 {
        refused.signals(pid)?;
    }
    let mut absent = Refused::default();
    OPAQUE.into_iter().for_each(|call| absent.always(call));
    seccompiler::apply_filter(&[refuse_x32(), absent.compile(ENOSYS)?].concat())?;
    seccompiler::apply_filter(&refused.compile(EPERM)?)
}

/// The x32 interface has every call under another number, and passes the test of the architecture.
fn refuse_x32() -> BpfProgram {
    const X32_BIT: u32 = 1 << 30;
    let step = |code: u32, k, jf| seccompiler::sock_filter { code: code as u16, jt: 0, jf, k };
    vec![
        step(BPF_LD | BPF_W | BPF_ABS, 0, 0),
        step(BPF_JMP | BPF_JGE | BPF_K, X32_BIT, 1),
        step(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOSYS as u32, 0),
    ]
}

/// The index of an argument, a comparison and a value. Only the lower 32 bits are compared, as the
/// kernel ignores the others.
type Test = (u8, SeccompCmpOp, i32);

fn has(argument: u8, bits: i32) -> Test {
    (argument, MaskedEq(bits as u64), bits)
}

#[derive(Default)]
struct Refused(BTreeMap<i64, Vec<SeccompRule>>);

impl Refused {
    fn always(&mut self, call: c_long) {
        self.0.insert(call as _, Vec::new());
    }

    /// Refuses the call when all of `tests` hold.
    fn when(&mut self, call: c_long, tests: &[Test]) -> Result<()> {
        let condition = |(argument, comparison, value): Test| {
            SeccompCondition::new(argument, SeccompCmpArgLen::Dword, comparison, value as u32 as _)
        };
        let all = tests.iter().cloned().map(condition).collect::<std::result::Result<_, _>>()?;
        self.0.entry(call as _).or_default().push(SeccompRule::new(all)?);
        Ok(())
    }

    fn sockets(&mut self, network: bool) -> Result<()> {
        if network {
            self.when(SYS_socket, &[(0, Ne, AF_INET), (0, Ne, AF_INET6), (0, Ne, AF_NETLINK)])?;
            // It lists the machine's addresses.
            self.when(SYS_socket, &[(0, Eq, AF_NETLINK), (2, Ne, NETLINK_ROUTE)])?;
        } else {
            self.always(SYS_socket);
        }
        self.when(SYS_socketpair, &[(0, Ne, AF_UNIX)])?;
        // One of a pair of datagram sockets can send to any address. A raw one is the same thing.
        [SOCK_DGRAM, SOCK_RAW]
            .into_iter()
            .try_for_each(|kind| self.when(SYS_socketpair, &[(1, MaskedEq(0xf), kind)]))
    }

    fn other_processes(&mut self, pid: i32) -> Result<()> {
        BY_PID.into_iter().try_for_each(|call| self.when(call, &[(0, Ne, 0), (0, Ne, pid)]))?;
        const IOPRIO_WHO_PROCESS: i32 = 1;
        for (call, one) in
            [(SYS_setpriority, PRIO_PROCESS as i32), (SYS_ioprio_set, IOPRIO_WHO_PROCESS)]
        {
            self.when(call, &[(0, Ne, one)])?;
            self.when(call, &[(1, Ne, 0), (1, Ne, pid)])?;
        }
        // This limit is the tag by which a child's descendants are found.
        self.when(SETRLIMIT, &[(0, Eq, RLIMIT_LOCKS as i32)])?;
        let new_limit = vec![
            SeccompCondition::new(1, SeccompCmpArgLen::Dword, Eq, RLIMIT_LOCKS as _)?,
            SeccompCondition::new(2, SeccompCmpArgLen::Qword, Ne, 0)?,
        ];
        self.0.entry(SYS_prlimit64 as _).or_default().push(SeccompRule::new(new_limit)?);
        // In a user namespace of its own, a process has capabilities again.
        self.when(SYS_unshare, &[has(0, CLONE_NEWUSER)])?;
        self.when(SYS_clone, &[has(0, CLONE_NEWUSER)])?;
        // These type into a terminal.
        self.when(SYS_ioctl, &[(1, Eq, TIOCSTI as i32)])?;
        self.when(SYS_ioctl, &[(1, Eq, TIOCLINUX as i32)])
    }

    /// Landlock does not cover a file's mode, and a set-user-ID program would run unconfined.
    fn set_id_files(&mut self) -> Result<()> {
        let with_mode = [(SYS_fchmod, 1), (SYS_fchmodat, 2), (FCHMODAT2, 2), (SYS_mknodat, 2)];
        for bit in [S_ISUID as i32, S_ISGID as i32] {
            for &(call, mode) in with_mode.iter().chain(older::WITH_MODE) {
                self.when(call, &[has(mode, bit)])?;
            }
            for &(call, flags) in [(SYS_openat, 2)].iter().chain(older::WITH_FLAGS) {
                self.when(call, &[has(flags, O_CREAT), has(flags + 1, bit)])?;
                self.when(call, &[has(flags, O_TMPFILE), has(flags + 1, bit)])?;
            }
        }
        Ok(())
    }

    /// The ways to empty a file without opening it for writing.
    fn truncation(&mut self) -> Result<()> {
        self.always(SYS_truncate);
        for &(call, flags) in [(SYS_openat, 2)].iter().chain(older::WITH_FLAGS) {
            for mode in [O_RDONLY, O_WRONLY | O_RDWR] {
                let mask = MaskedEq((O_TRUNC | O_WRONLY | O_RDWR) as u64);
                self.when(call, &[(flags, mask, O_TRUNC | mode)])?;
            }
        }
        Ok(())
    }

    /// A filter cannot tell which processes are inside, so only the first and its group may be
    /// signalled. Signal 0 only asks whether a process exists.
    fn signals(&mut self, pid: i32) -> Result<()> {
        self.when(SYS_kill, &[(0, Ne, pid), (0, Ne, -pid), (1, Ne, 0)])?;
        for call in [SYS_tkill, SYS_tgkill, SYS_rt_sigqueueinfo, SYS_rt_tgsigqueueinfo] {
            self.when(call, &[(0, Ne, pid)])?;
        }
        self.always(SYS_pidfd_send_signal);
        // A descriptor's owner gets SIGIO.
        const F_SETOWN_EX: i32 = 15;
        const FIOSETOWN: i32 = 0x8901;
        const SIOCSPGRP: i32 = 0x8902;
        [
            (SYS_fcntl, F_SETOWN),
            (SYS_fcntl, F_SETOWN_EX),
            (SYS_ioctl, FIOSETOWN),
            (SYS_ioctl, SIOCSPGRP),
        ]
        .into_iter()
        .try_for_each(|(call, request)| self.when(call, &[(1, Eq, request)]))
    }

    fn compile(self, errno: i32) -> Result<BpfProgram> {
        let (otherwise, refusal) = (SeccompAction::Allow, SeccompAction::Errno(errno as u32));
        let architecture = std::env::consts::ARCH.try_into()?;
        Ok(SeccompFilter::new(self.0, otherwise, refusal, architecture)?.try_into()?)
    }
}
