//! `spawn PROGRAM THREADS SECONDS`: how many envelope children a second can be started, asked,
//! read and reaped with no gateway and no network. Prints that rate.

use std::io::{self, Write};
use std::process::{Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

fn ask_until(program: &str, deadline: Instant) -> io::Result<u32> {
    let body = "x".repeat(200);
    let request =
        format!("POST http://127.0.0.1/ HTTP/1.1\r\nContent-Type: text/plain\r\n\r\n{body}");
    let mut count = 0;
    while Instant::now() < deadline {
        let mut command = Command::new(program);
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.spawn()?;
        child.stdin.take().expect("piped").write_all(request.as_bytes())?;
        let output = child.wait_with_output()?;
        if !output.status.success() || !output.stdout.ends_with(body.as_bytes()) {
            return Err(io::Error::other("the child gave a wrong response"));
        }
        count += 1;
    }
    Ok(count)
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [_, program, threads, seconds] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: spawn PROGRAM THREADS SECONDS".into());
    };
    let (threads, start) = (threads.parse()?, Instant::now());
    let deadline = start + Duration::from_secs(seconds.parse()?);
    let count: io::Result<u32> = thread::scope(|scope| {
        let askers: Vec<_> =
            (0..threads).map(|_| scope.spawn(|| ask_until(program, deadline))).collect();
        askers.into_iter().map(|asker| asker.join().expect("no panic")).sum()
    });
    println!("{}", f64::from(count?) / start.elapsed().as_secs_f64());
    Ok(())
}
