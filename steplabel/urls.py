from django.urls import include, path

urlpatterns = [
    path("api/", include("annotate.api.urls")),
    path("", include("annotate.web.urls")),
]

handler400 = "annotate.web.errors.bad_request"
handler404 = "annotate.web.errors.not_found"
handler500 = "annotate.web.errors.server_error"
