use super::draft::Draft;
use super::sink::Sink;
use crate::wire::Result;

/// Builds one reply from a stream's events, or from a whole JSON body.
pub(crate) trait Decoder: Send {
    /// Takes the data of an event, and its name, which may be empty.
    fn event(&mut self, name: &str, data: &str, sink: &mut Sink) -> Result;

    fn whole(&mut self, body: &str, sink: &mut Sink) -> Result;

    /// Whether the server has said that the reply is whole. More may follow, such as usage.
    fn is_complete(&self) -> bool;

    fn finish(self: Box<Self>, sink: &mut Sink) -> Result<Draft>;
}
