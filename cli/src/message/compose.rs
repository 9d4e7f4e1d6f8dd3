//! The parts of an outgoing message that come from arguments: subject and headers.

use anyhow::Context;
use midge_proto::{HeadersBuf, Message, Subject};

use super::{Template, Variables, parse_subject};

/// The flags of every command that sends messages.
#[derive(clap::Args)]
pub(crate) struct ComposeArgs {
    /// Add a header; may be repeated
    #[arg(short = 'H', long = "header", value_name = "NAME:VALUE")]
    headers: Vec<String>,
    /// Send placeholders such as {{Count}} as they are
    #[arg(long)]
    no_templates: bool,
    /// The official command's flag for the default
    #[arg(long, hide = true, overrides_with = "no_templates")]
    templates: bool,
}

impl ComposeArgs {
    /// Reads an argument, which has placeholders unless they are switched off or it is not text.
    pub(crate) fn template(&self, argument: &[u8]) -> Template {
        match str::from_utf8(argument) {
            Ok(text) if !self.no_templates => Template::parse(text),
            _ => Template::literal(argument),
        }
    }

    pub(crate) fn headers(&self) -> anyhow::Result<HeaderTemplate> {
        let mut headers =
            HeaderTemplate { fields: Vec::new(), block: HeadersBuf::default(), varies: false };
        for header in &self.headers {
            let (name, value) =
                header.split_once(':').context("invalid header: write NAME:VALUE")?;
            let value = self.template(value.trim().as_bytes());
            headers.varies |= !value.is_constant();
            headers.fields.push((name.trim().to_owned(), value));
        }
        headers.rebuild(Variables::numbered(1))?;
        Ok(headers)
    }
}

/// A header block whose values may hold placeholders.
pub(crate) struct HeaderTemplate {
    fields: Vec<(String, Template)>,
    block: HeadersBuf,
    varies: bool,
}

impl HeaderTemplate {
    /// The block for one message, or `None` if there are no headers.
    #[inline]
    pub(crate) fn render(&mut self, variables: Variables<'_>) -> anyhow::Result<Option<&[u8]>> {
        if self.varies {
            self.rebuild(variables)?;
        }
        Ok((!self.fields.is_empty()).then(|| self.block.as_bytes()))
    }

    fn rebuild(&mut self, variables: Variables<'_>) -> anyhow::Result<()> {
        self.block = HeadersBuf::default();
        for (name, value) in &mut self.fields {
            let pushed = self.block.push(&*name, value.render(variables));
            pushed.with_context(|| format!("invalid header {name:?}"))?;
        }
        Ok(())
    }
}

/// Subject and headers, which make a message of any payload.
pub(crate) struct Envelope {
    template: Template,
    subject: Subject,
    headers: HeaderTemplate,
}

impl Envelope {
    pub(crate) fn new(subject: &str, args: &ComposeArgs) -> anyhow::Result<Self> {
        let mut template = args.template(subject.as_bytes());
        let subject = parse_subject(template.render(Variables::numbered(1)))?.to_storage();
        Ok(Self { template, subject, headers: args.headers()? })
    }

    /// Message number `count`.
    #[inline]
    pub(crate) fn wrap<'a>(
        &'a mut self,
        count: u64,
        payload: &'a [u8],
    ) -> anyhow::Result<Message<'a>> {
        let variables = Variables::numbered(count);
        if !self.template.is_constant() {
            self.subject = parse_subject(self.template.render(variables))?.to_storage();
        }
        let headers = self.headers.render(variables)?;
        Ok(Message { headers, ..Message::new(self.subject.borrowed(), payload) })
    }
}
