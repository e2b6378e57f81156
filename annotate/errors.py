"""Faults that are the caller's to mend. Each doorway shows their message as it stands."""


class UserError(Exception):
    status = 400


class InvalidError(UserError):
    pass


class ForbiddenError(UserError):
    status = 403


class NotFoundError(UserError):
    status = 404


class ConflictError(UserError):
    status = 409
