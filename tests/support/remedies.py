"""What an error offers to paste, as the settings of `validated`."""

import re
import shlex

import yaml


def offered(error):
    flags = [shlex.split(flag)[0] for flag in re.findall("--set (.*)", str(error.value))]
    settings = (flag.removeprefix("data.").partition("=") for flag in flags)
    return [{key: yaml.safe_load(value)} for key, _, value in settings]
