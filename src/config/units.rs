//! Sizes, durations, counts and addresses, read as people type them and written back the same way.

use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::ops::RangeInclusive;
use std::time::Duration;

/// Long enough for any timer, and short enough that adding it to the clock cannot overflow.
const MAX_DURATION: Duration = Duration::from_secs(366 * 24 * 60 * 60);

pub fn duration(text: &str) -> Result<Duration, String> {
    // Lower-cased, because humantime reads `5M` as five months.
    let text = text.trim().to_lowercase();
    match humantime::parse_duration(&text) {
        Ok(Duration::ZERO) => Err("must be longer than zero".to_owned()),
        Ok(duration) if duration > MAX_DURATION => Err("must be at most a year".to_owned()),
        Ok(duration) => Ok(duration),
        Err(_) if text.parse::<f64>().is_ok_and(|n| n.is_finite() && n > 0.0) => {
            Err(format!("{text} needs a unit, such as {text}s or {text}ms"))
        }
        Err(_) => Err(format!("{text:?} is not a duration, such as 500ms, 30s or 1h30m")),
    }
}

pub fn show_duration(duration: Duration) -> String {
    humantime::format_duration(duration).to_string()
}

/// The size of a message.
pub fn size(text: &str) -> Result<usize, String> {
    size_in(text, 1..=1 << 30)
}

/// The memory of a process. The least is there for one who writes 512 and means megabytes.
pub fn memory(text: &str) -> Result<usize, String> {
    size_in(text, 1 << 20..=1 << 40)
}

/// A number of bytes. `M` and `MiB` are binary, `MB` is decimal.
pub fn size_in(text: &str, range: RangeInclusive<usize>) -> Result<usize, String> {
    let text = text.trim();
    let invalid = || format!("{text:?} is not a size, such as 512KiB or 12MiB");
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let unit: u32 = match unit.to_ascii_lowercase().as_str() {
        "" | "b" | "bytes" => 1,
        "k" | "ki" | "kib" => 1 << 10,
        "m" | "mi" | "mib" => 1 << 20,
        "g" | "gi" | "gib" => 1 << 30,
        "kb" => 1_000,
        "mb" => 1_000_000,
        "gb" => 1_000_000_000,
        _ => return Err(invalid()),
    };
    let number: f64 = number.trim().replace('_', "").parse().map_err(|_| invalid())?;
    if unit == 1 && text.contains('.') {
        return Err(invalid());
    }
    let bytes = (number * f64::from(unit)).round();
    let (least, most) = range.into_inner();
    if !(least as f64..=most as f64).contains(&bytes) {
        let least = if least == 1 { "1 byte".to_owned() } else { show_size(least) };
        return Err(format!("must be from {least} to {}", show_size(most)));
    }
    Ok(bytes as usize)
}

pub fn show_size(bytes: usize) -> String {
    let units = [("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)];
    let largest = units.into_iter().find(|(_, unit)| bytes.is_multiple_of(*unit));
    largest.map_or(format!("{bytes}B"), |(name, unit)| format!("{}{name}", bytes / unit))
}

pub fn count(text: &str, range: RangeInclusive<usize>) -> Result<usize, String> {
    let digits = text.trim().replace('_', "");
    let number = digits.strip_suffix(".0").unwrap_or(&digits).parse().ok();
    number.filter(|number| range.contains(number)).ok_or_else(|| {
        format!("{text:?} is not a whole number from {} to {}", range.start(), range.end())
    })
}

/// Requests a second.
pub fn rate(text: &str) -> Result<u32, String> {
    let (number, per) = text.split_once('/').unwrap_or((text, "s"));
    let number = number.trim().parse().ok().filter(|number| *number > 0);
    number
        .filter(|_| matches!(per.trim(), "s" | "1s" | "sec" | "second"))
        .ok_or_else(|| format!("{text:?} is not a number of requests a second, such as 50/s"))
}

pub fn switch(text: &str) -> Result<bool, String> {
    match text.trim().to_ascii_lowercase().as_str() {
        "true" | "yes" | "on" | "1" => Ok(true),
        "false" | "no" | "off" | "0" => Ok(false),
        _ => Err(format!("{text:?} is not true or false")),
    }
}

/// `HOST:PORT`, or a port of the loopback address.
pub fn address(text: &str) -> Result<SocketAddr, String> {
    let text = text.trim().trim_start_matches("http://").trim_end_matches('/');
    if let Ok(port) = text.strip_prefix("localhost:").unwrap_or(text).parse::<u16>() {
        return Ok((Ipv4Addr::LOCALHOST, port).into());
    }
    if text.strip_prefix(':').is_some_and(|port| port.parse::<u16>().is_ok()) {
        return Err(format!(
            "{text:?} has no host: write 127.0.0.1{text} for this machine, or 0.0.0.0{text} for all"
        ));
    }
    let found = text.to_socket_addrs().ok().and_then(|mut all| all.next());
    found.ok_or_else(|| format!("{text:?} is not HOST:PORT, PORT or unix:PATH"))
}

pub fn is_variable_name(text: &str) -> bool {
    text.starts_with(|c: char| !c.is_ascii_digit())
        && text.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_')
}

/// Two lower-case digits for each byte.
pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_read_as_typed() {
        for (text, millis) in [
            ("1s", 1000),
            ("250ms", 250),
            ("1.5s", 1500),
            ("5M", 300_000),
            ("2 minutes", 120_000),
            (" 1h30m", 5_400_000),
        ] {
            assert_eq!(duration(text), Ok(Duration::from_millis(millis)), "{text}");
        }
        assert_eq!(duration("30").unwrap_err(), "30 needs a unit, such as 30s or 30ms");
        for text in ["", "0", "0s", "-1s", "soon", "1,5s", "900years"] {
            assert!(duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn sizes_are_read_as_typed_and_written_back() {
        for (text, bytes) in [
            ("100", 100),
            ("12MiB", 12 << 20),
            ("12 mib", 12 << 20),
            ("12M", 12 << 20),
            ("12MB", 12_000_000),
            ("1.5k", 1536),
            ("1GiB", 1 << 30),
        ] {
            assert_eq!(size(text), Ok(bytes), "{text}");
            assert_eq!(size(&show_size(bytes)), Ok(bytes));
        }
        for text in ["", "0", "-1", "1.024", "1,024", "2GiB", "MiB", "12XB", "inf"] {
            assert!(size(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_port_alone_is_loopback_and_a_missing_host_is_refused() {
        for text in ["9000", "localhost:9000", "127.0.0.1:9000", "http://127.0.0.1:9000/"] {
            assert_eq!(address(text), Ok((Ipv4Addr::LOCALHOST, 9000).into()));
        }
        assert!(address("[::1]:0").unwrap().is_ipv6());
        assert!(address(":9000").unwrap_err().contains("0.0.0.0:9000"));
        assert!(address("127.0.0.1:70000").is_err());
    }

    #[test]
    fn a_rate_is_per_second_only() {
        assert_eq!((rate("50/s"), rate("50")), (Ok(50), Ok(50)));
        assert!(rate("50/m").is_err() && rate("0/s").is_err());
    }
}
