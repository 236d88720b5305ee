//! Seeded JSON-RPC messages, oddly but validly spelled, and damaged copies of them.

use fastrand::Rng;

use super::oracle::PATHS;

/// An object that is valid JSON, though it may repeat a key.
pub fn message(rng: &mut Rng) -> Vec<u8> {
    let mut out = String::new();
    space(rng, &mut out);
    object(rng, &[], &mut out);
    space(rng, &mut out);
    out.into_bytes()
}

pub fn damage(rng: &mut Rng, bytes: &mut Vec<u8>) {
    const NOISE: &[u8] = b"\"\"\\\\{}[],:-+.0eEu \n\r\t\x00\x0c\x1f\x7f\x80\xc2\xe2\xed\xffgx'";
    let (at, noise) = (rng.usize(..bytes.len()), *pick(rng, NOISE));
    match rng.u8(..7) {
        0 => bytes.truncate(at),
        1 | 2 => drop(bytes.remove(at)),
        3 | 4 => bytes.insert(at, noise),
        _ => bytes[at] = noise,
    }
}

fn pick<'a, T>(rng: &mut Rng, choices: &'a [T]) -> &'a T {
    &choices[rng.usize(..choices.len())]
}

fn space(rng: &mut Rng, out: &mut String) {
    if rng.u8(..8) == 0 {
        out.push_str(pick::<&str>(rng, &[" ", "\n", "\r\n", "\t", "\n    "]));
    }
}

fn object(rng: &mut Rng, path: &[&str], out: &mut String) {
    let names = || PATHS.iter().map(|(_, full)| full.split_last().unwrap());
    let mut here: Vec<&str> =
        names().filter(|(_, parent)| *parent == path).map(|(name, _)| *name).collect();
    rng.shuffle(&mut here);
    out.push('{');
    for index in 0..rng.usize(..if path.len() < 3 { 5 } else { 3 }) {
        out.push_str(if index > 0 { "," } else { "" });
        space(rng, out);
        let name = match rng.u8(..8) {
            0 => names().nth(rng.usize(..PATHS.len())).unwrap().0,
            1 => pick(rng, &["", "i", "idx", "names", "é", "😀"]),
            _ => here.pop().unwrap_or("other"),
        };
        key(rng, name, out);
        space(rng, out);
        out.push(':');
        let path = [path, &[name]].concat();
        if names().any(|(_, parent)| parent == path) && rng.u8(..8) > 0 {
            space(rng, out);
            object(rng, &path, out);
        } else {
            value(rng, &path, out);
        }
    }
    space(rng, out);
    out.push('}');
}

fn key(rng: &mut Rng, name: &str, out: &mut String) {
    let odd = rng.usize(..name.len() * 6 + 1);
    out.push('"');
    for (index, c) in name.chars().enumerate() {
        match (index == odd && c.is_ascii(), rng.u8(..5), c) {
            (false, ..) => out.push(c),
            (_, 0, 's') => out.push('ſ'),
            (_, 0, 'k') => out.push('\u{212a}'),
            (_, 1, _) => out.push(c.to_ascii_uppercase()),
            (_, 2, _) => out.push_str(&format!("\\u{:04X}", c.to_ascii_uppercase() as u32)),
            (_, 3, '/') => out.push_str("\\/"),
            _ => out.push_str(&format!("\\u{:04x}", c as u32)),
        }
    }
    out.push('"');
}

fn value(rng: &mut Rng, path: &[&str], out: &mut String) {
    const SCALARS: &[&str] =
        &["true", "false", "null", "0", "-0", "7", "-12", "1.5", "0.0e0", "2E+9", "-3e-2", "1e999"];
    space(rng, out);
    match rng.u8(..if path.len() < 5 { 10 } else { 7 }) {
        0 | 1 => out.push_str(pick::<&str>(rng, SCALARS)),
        2 => out.push_str(&(rng.u128(..) >> rng.u32(50..128)).to_string()),
        3..7 => string(rng, out),
        7 | 8 => object(rng, &[path, &["other"]].concat(), out),
        _ => {
            out.push('[');
            for index in 0..rng.u8(..4) {
                out.push_str(if index > 0 { "," } else { "" });
                value(rng, &[path, &["other"]].concat(), out);
            }
            space(rng, out);
            out.push(']');
        }
    }
    space(rng, out);
}

fn string(rng: &mut Rng, out: &mut String) {
    const PIECES: &str = r#"\\ \\ \\\\\\ \" \" \/ \b \f \n \r \t \u0000 \u00e9 \uABcd \ud83d \ude00
        \ud83d\ude00 é € 😀 u n { ] , : 0"#;
    let pieces: Vec<&str> = PIECES.split_whitespace().collect();
    let (most, plain) = (*pick(rng, &[2, 8, 60]), *pick(rng, &[1, 4, 70]));
    out.push('"');
    for _ in 0..rng.usize(..most / plain.min(4) + 2) {
        out.push_str(&"a".repeat(rng.usize(..plain)));
        out.push_str(pick::<&str>(rng, &pieces));
    }
    out.push('"');
}
