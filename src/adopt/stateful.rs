//! Recognizes servers that keep one client's state from call to call, such as a browser's open
//! page. A false match costs only sharing, so the words are broad.

/// Found anywhere in a word, once its marks are dropped.
const PARTS: &[&str] = &[
    // Browsers and devices.
    "appium",
    "browser",
    "chrome",
    "chromium",
    "computeruse",
    "devtools",
    "firefox",
    "mobilemcp",
    "playwright",
    "puppeteer",
    "safari",
    "selenium",
    "stagehand",
    "webdriver",
    // Shells, interpreters and debuggers.
    "debugger",
    "desktopcommander",
    "jupyter",
    "terminal",
    // A conversation's thoughts, or its choice of project.
    "sequentialthinking",
    "serena",
    "xcodebuild",
];

/// Found only between marks.
const WORDS: &[&str] = &["gdb", "lldb", "repl", "shell", "ssh", "tmux", "wcgw"];

/// `words` are an entry's name, command and arguments.
pub fn is_stateful<'a>(words: impl IntoIterator<Item = &'a str>) -> bool {
    words.into_iter().map(str::to_ascii_lowercase).any(|word| {
        let pieces: Vec<_> = word.split(|c: char| !c.is_ascii_alphanumeric()).collect();
        let joined = pieces.concat();
        PARTS.iter().any(|part| joined.contains(part)) || pieces.iter().any(|it| WORDS.contains(it))
    })
}
