"""Sources."""

from feedline._specs.source import Source


class WebDataset(Source, name="webdataset"):
    pass


class Parquet(Source, name="parquet"):
    pass


class Jsonl(Source, name="jsonl"):
    pass


class Csv(Source, name="csv"):
    pass
