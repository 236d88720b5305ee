mod generate;
mod http;
mod lenient;
mod oracle;
mod raw;
mod scan;
mod splice;
mod sse;
