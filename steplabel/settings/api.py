"""The REST API and its schema."""

REST_FRAMEWORK = {
    "DEFAULT_AUTHENTICATION_CLASSES": [
        "annotate.api.authentication.BearerToken",
        "annotate.api.authentication.Session",
    ],
    "DEFAULT_PERMISSION_CLASSES": ["rest_framework.permissions.IsAuthenticated"],
    "DEFAULT_PARSER_CLASSES": ["rest_framework.parsers.JSONParser"],
    "DEFAULT_RENDERER_CLASSES": ["annotate.api.plumbing.JsonRenderer"],
    "DEFAULT_CONTENT_NEGOTIATION_CLASS": "annotate.api.plumbing.AlwaysJson",
    "DEFAULT_SCHEMA_CLASS": "annotate.api.schema.Operations",
    "ALLOWED_VERSIONS": ["1"],  # or the schema's view would put any `?version=` in a header
    "EXCEPTION_HANDLER": "annotate.api.plumbing.error_reply",
}
SPECTACULAR_SETTINGS = {
    "TITLE": "Steplabel API",
    "DESCRIPTION": "Send `Authorization: Bearer TOKEN`. An error is JSON with a `detail`.",
    "VERSION": "1",
    "OAS_VERSION": "3.1.0",
    "POSTPROCESSING_HOOKS": [],  # the default one fails on msgspec's enums, which have no `type`
    "SERVE_INCLUDE_SCHEMA": False,
    "SCHEMA_PATH_PREFIX": "/api/v1",
    "SERVE_PERMISSIONS": ["rest_framework.permissions.AllowAny"],
}
