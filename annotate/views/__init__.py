"""The pages, one module a feature, and the middleware. A view parses, calls and renders."""

import django_stubs_ext

django_stubs_ext.monkeypatch()  # lets forms take type arguments
