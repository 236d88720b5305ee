mod generate;
mod http;
mod oracle;
mod raw;
mod scan;
mod splice;
mod sse;
