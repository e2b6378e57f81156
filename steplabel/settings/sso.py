"""Single sign-on."""

import environ


def provider(env: environ.Env) -> object:
    return None
