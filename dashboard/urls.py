from django.urls import include, path

from sessions_app.web import errors

urlpatterns = [
    path("", include("sessions_app.web.urls")),
    path("", include("sessions_app.api.urls")),
]

handler400 = errors.bad_request
handler404 = errors.not_found
handler500 = errors.server_error
