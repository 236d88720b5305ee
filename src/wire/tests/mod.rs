mod generate;
mod head_oracle;
mod http;
mod oracle;
mod raw;
mod scan;
mod splice;
mod sse;
