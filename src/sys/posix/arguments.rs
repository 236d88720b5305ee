//! The block that macOS gives for `KERN_PROCARGS2`: the count of arguments, the program's path, zero
//! bytes as padding, the arguments, and then the variables. Each string ends with a zero byte.

/// The part that holds the variables. An argument that looks like one must not pass for one.
pub fn variables(block: &[u8]) -> Option<&[u8]> {
    let (&count, strings) = block.split_first_chunk()?;
    let after_path = after_string(strings)?;
    let arguments = &after_path[after_path.iter().position(|&byte| byte != 0)?..];
    (0..i32::from_ne_bytes(count)).try_fold(arguments, |rest, _| after_string(rest))
}

fn after_string(bytes: &[u8]) -> Option<&[u8]> {
    Some(&bytes[memchr::memchr(0, bytes)? + 1..])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_variables_come_after_every_argument() {
        let strings = b"/bin/grep\0\0\0\0grep\0\0TAG=1\0HOME=/\0TAG=2\0";
        let block = |count: i32| [&count.to_ne_bytes()[..], strings].concat();
        assert_eq!(variables(&block(3)), Some(&b"HOME=/\0TAG=2\0"[..]));
        assert_eq!(variables(&block(5)), Some(&b""[..]));
        assert_eq!(variables(&block(i32::MAX)), None);
        assert_eq!(variables(&block(3)[..12]), None);
    }
}
