from annotate.models.labelling import Annotation, Annotator, Assignment
from annotate.models.people import ApiToken, Invitation, Membership, Role, SignInAttempt, User
from annotate.models.projects import Guidelines, Project
from annotate.models.suggestions import Suggestion, SuggestionRun
from annotate.models.traces import Import, Problem, Sighting, Trace, TraceText

__all__ = [
    "Annotation",
    "Annotator",
    "ApiToken",
    "Assignment",
    "Guidelines",
    "Import",
    "Invitation",
    "Membership",
    "Problem",
    "Project",
    "Role",
    "Sighting",
    "SignInAttempt",
    "Suggestion",
    "SuggestionRun",
    "Trace",
    "TraceText",
    "User",
]
