//! The models and transports, as a program meets them: through the public API and the real loop.

mod support;

mod attachments;
mod bedrock;
mod caching;
mod chat_replies;
mod citations;
mod connections;
mod corpus;
mod credentials;
mod dialects;
mod errors;
mod failed_replies;
mod fetched_keys;
mod gemini;
mod limits;
mod live;
mod messages_replies;
mod names;
mod properties;
mod reasoning;
mod refused_messages;
mod reply_media;
mod requests;
mod responses_replies;
mod retries;
mod schemas;
mod settings;
mod think_tags;
mod transports;
mod vendor_types;
