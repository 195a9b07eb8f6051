"""Lists a folder of S3 that obstore will not, because a key in it is no path: a//b, or a/./b."""

import os
import re
from collections.abc import Iterator
from functools import cache
from typing import Any

_NO_NAME = re.compile(r"^\.{0,2}$|[\x00-\x1f\x7f]")


def list_any_keys(bucket: str, folder: str) -> tuple[dict[str, int], list[str], list[str]]:
    """The size of each file's key, the subfolders' keys, and the keys that no path leads to."""
    prefix = f"{folder}/" if folder else ""
    sizes, folders, strays = {}, [], list[str]()
    for key, size in _entries(bucket, prefix, Delimiter="/"):
        if key == prefix or not _NO_NAME.search(key.removeprefix(prefix).removesuffix("/")):
            if size is None:
                folders.append(key.removesuffix("/"))
            else:
                sizes[key.removesuffix("/")] = size
        else:
            below = _entries(bucket, key) if size is None else [(key, size)]
            # Consoles make a folder as an empty object whose key ends in a slash.
            strays += (each for each, size in below if size or not each.endswith("/"))
    return sizes, folders, strays


def _entries(bucket: str, prefix: str, **options: str) -> Iterator[tuple[str, int | None]]:
    from botocore import exceptions

    try:
        pages = _client().get_paginator("list_objects_v2")
        for page in pages.paginate(Bucket=bucket, Prefix=prefix, **options):
            yield from ((each["Key"], each["Size"]) for each in page.get("Contents", ()))
            yield from ((each["Prefix"], None) for each in page.get("CommonPrefixes", ()))
    except (exceptions.ConnectionError, exceptions.HTTPClientError) as error:
        raise ConnectionError(str(error)) from None
    except exceptions.ClientError as error:
        status = error.response["ResponseMetadata"]["HTTPStatusCode"]
        if status >= 500 or status in (408, 429):
            raise ConnectionError(str(error)) from None
        raise


@cache
def _client() -> Any:
    """Told of those of obstore's variables that boto3 does not read itself."""
    import boto3
    from botocore import UNSIGNED
    from botocore.config import Config

    is_public = os.environ.get("AWS_SKIP_SIGNATURE", "").lower() in ("1", "true", "yes", "on")
    return boto3.client(
        "s3",
        endpoint_url=os.environ.get("AWS_ENDPOINT"),
        region_name=os.environ.get("AWS_REGION"),
        config=Config(signature_version=UNSIGNED if is_public else None),
    )
