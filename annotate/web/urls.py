from django.contrib.auth.views import LogoutView
from django.urls import include, path

from annotate.web import account, corpus, labelling, members, projects, signing_in, site, users

in_project = [
    path("", projects.overview, name="overview"),
    path("guidelines/", projects.guidelines, name="guidelines"),
    path("settings/", projects.edit, name="settings"),
    path("label/", labelling.screen, name="label"),
    path("label/<int:assignment_id>/", labelling.screen, name="reopen"),
    path("label/supply/", labelling.supply, name="supply"),
    path("label/tally/", labelling.tally, name="tally"),
    path("my-labels/", labelling.my_labels, name="my_labels"),
    path("import/", corpus.upload, name="import"),
    path("export/", corpus.exports, name="export"),
    path("people/", members.people, name="people"),
    path("people/add/", members.add, name="add_member"),
    path("people/<int:user_id>/", members.change, name="change_member"),
    path("invitations/", members.invite, name="invite"),
    path("invitations/<int:invitation_id>/withdraw/", members.withdraw, name="withdraw"),
]

urlpatterns = [
    path("", projects.home, name="home"),
    path("healthz", site.health, name="health"),
    path("api/docs/", site.api_docs, name="api_docs"),
    path("login/", signing_in.SignIn.as_view(), name="login"),
    path("login/<int:user_id>/<slug:token>/", signing_in.sign_in_link, name="sign_in_link"),
    path("logout/", LogoutView.as_view(), name="logout"),
    path("reset/<int:user_id>/<slug:token>/", signing_in.password_reset, name="password_reset"),
    path("join/<slug:secret>/", signing_in.join, name="join"),
    path("account/password/", account.password, name="password"),
    path("account/tokens/", account.api_tokens, name="tokens"),
    path("account/tokens/<int:token_id>/revoke/", account.revoke_token, name="revoke_token"),
    path("users/", users.user_list, name="users"),
    path("users/<int:user_id>/", users.change_user, name="change_user"),
    path("new-project/", projects.new, name="new_project"),
    path("projects/<slug:slug>/", include(in_project)),
]
