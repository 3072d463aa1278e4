"""One reader per label format. Each gives a `Dataset` and reads no boxes unless asked to."""
