use invocant_core::message::Source;

use crate::wire::read::Field;

pub(crate) fn source(url: Field<'_>, title: Field<'_>) -> Source {
    let source = url.some_string().into_iter().fold(Source::new(), Source::with_url);
    title.some_string().into_iter().fold(source, Source::with_title)
}
