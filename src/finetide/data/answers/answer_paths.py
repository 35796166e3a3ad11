"""Where the page's record lies."""

from finetide.data.sources.listing import record_of as record_of
