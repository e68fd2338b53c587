from sac_dashboard import widgets

widgets.heading("What can I remove?")
