"""What people ask the example assistant, and the tools that each kind of request takes."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Routine:
    domain: str
    weight: float  # about its percentage of the tasks
    plan: str  # steps apart by spaces; tools joined by + are called in one turn
    requests: tuple[str, ...]  # with {slots} from WORDS


WORDS = {
    "topic": (
        "parental leave", "travel expenses", "remote work", "sick days", "laptop replacement",
        "conference budgets", "on-call pay", "data retention", "referral bonuses", "sabbaticals",
        "password rotation", "gifts from vendors", "relocation", "holiday carry-over",
    ),
    "metric": (
        "revenue", "churn", "active users", "trial conversion", "gross margin", "signups",
        "average order value", "retention",
    ),
    "period": ("last week", "last month", "last quarter", "this year", "the past 90 days"),
    "split": ("region", "plan", "country", "channel", "company size"),
    "team": (
        "design", "finance", "legal", "platform", "marketing", "support", "security", "mobile",
        "data", "sales",
    ),
    "day": ("tomorrow", "on Monday", "on Wednesday", "on Friday", "next week", "this afternoon"),
    "length": ("20 minutes", "half an hour", "45 minutes", "an hour"),
    "customer": (
        "Alder Freight", "Bluefin Labs", "Copperleaf Foods", "Dunmore Clinics", "Eastgate Hotels",
        "Fernhill Energy", "Granite Mutual", "Harbourline", "Ironwood Games", "Juniper Retail",
    ),
    "subject": (
        "the renewal", "the launch plan", "the audit", "the price change", "the offsite",
        "the roadmap", "the hiring plan", "the pilot",
    ),
    "feature": (
        "checkout", "the login page", "search", "the iOS app", "file upload", "the settings page",
        "onboarding", "the admin console",
    ),
    "fault": (
        "times out", "shows a blank screen", "crashes on save", "returns a 500 error",
        "loses its input", "freezes in Safari",
    ),
    "repository": ("web-app", "api-gateway", "payments", "mobile-client", "infra"),
    "number": tuple(str(number) for number in range(1100, 1900, 7)),
}  # fmt: skip

ROUTINES = (
    Routine("policy", 21, "wiki/search_pages wiki/search_archive wiki/get_page", (
        "What is our policy on {topic}?",
        "I'm in {team}. What are the rules for {topic}?",
        "Where does the handbook explain {topic}, and who approves it?",
        "A new hire in {team} asked about {topic}. What does the wiki say?",
        "Has the policy on {topic} changed since {period}?",
    )),
    Routine(
        "analytics", 20,
        "warehouse/get_metric_definition+warehouse/describe_table warehouse/run_query", (
        "What was {metric} for {period}, by {split}?",
        "Pull the numbers on {metric} by {split} for {period}.",
        "How did {metric} trend over {period}? The {team} team wants it by {split}.",
        "Which {split} had the highest {metric} for {period}?",
    )),
    Routine("calendar", 11, "calendar/find_free_slots calendar/create_event", (
        "Schedule {length} with the {team} team {day} to go over {subject}.",
        "Find a time {day} when {team} is free and set up a meeting on {subject}.",
        "Can you put a meeting about {subject} on the calendar {day}? We need {length}.",
    )),
    Routine("sales", 9, "crm/search_accounts crm/list_opportunities", (
        "Which deals are open with {customer}?",
        "I have a call with {customer} {day}. Where does their account stand?",
        "How big is the pipeline for the {customer} account, and which deals close soon?",
    )),
    Routine("engineering", 15, "jira/create_issue chat/post_message", (
        "File a bug: {feature} {fault}. Let the {team} channel know.",
        "{customer} reports that {feature} {fault}. Open a ticket and tell {team}.",
        "Raise a ticket because {feature} {fault}, and post the link for {team}.",
    )),
    Routine("mail", 7, "mail/search_messages mail/create_draft", (
        "Draft a reply to the email from {customer} about {subject}.",
        "Find the last email from {team} on {subject} and write a polite follow-up.",
    )),
    Routine("engineering", 4, "github/get_pull_request", (
        "Summarise pull request #{number} in {repository}.",
        "Is pull request #{number} in {repository} ready to merge?",
    )),
    Routine("conversation", 6, "", (
        "Make this sound friendlier: we have to postpone {subject}.",
        "Suggest three titles for a talk about {subject}.",
        "Explain in plain words what {metric} means.",
        "Thanks, that's all on {subject} for today.",
    )),
    Routine("files", 0.9, "drive/search_files drive/share_file", (
        "Share the deck on {subject} with the {team} team.",
    )),
    Routine("files", 0.6, "drive/list_spreadsheets drive/get_spreadsheet drive/append_rows", (
        "Add a row for {customer} to the spreadsheet that tracks {subject}.",
    )),
    Routine("files", 0.6, "chat/list_channels chat/read_history drive/create_document", (
        "Write up the {team} channel's discussion of {subject} as a document.",
    )),
    Routine("calendar", 0.8, "calendar/list_events calendar/update_event", (
        "Move my {team} sync {day} back by {length}.",
    )),
    Routine("calendar", 0.6, "calendar/list_rooms calendar/book_room", (
        "Book a room {day} for {length}, big enough for {team}.",
    )),
    Routine("mail", 0.5, "mail/set_auto_reply+chat/set_status", (
        "I'm out of office {day}. Set my auto-reply and my status.",
    )),
    Routine("sales", 0.7, "crm/list_contacts crm/log_call crm/update_opportunity", (
        "Log my call with {customer}: they agreed to {subject}. Update the deal's stage.",
    )),
    Routine(
        "engineering", 0.6,
        "github/list_workflow_runs github/get_workflow_run github/rerun_workflow", (
        "The CI build for {repository} failed. See why, and rerun it if it's flaky.",
    )),
    Routine("engineering", 0.6, "github/search_code github/read_file", (
        "Where in the {repository} code is {feature} handled?",
    )),
    Routine(
        "engineering", 0.4,
        "github/list_releases+github/list_pull_requests wiki/create_page", (
        "Write release notes for {repository} covering {period}.",
    )),
    Routine(
        "analytics", 0.5,
        "warehouse/list_dashboards warehouse/get_dashboard warehouse/create_chart", (
        "Add a chart of {metric} to the {team} dashboard.",
    )),
    Routine("mail", 0.4, "mail/list_labels mail/create_label mail/create_filter", (
        "Label everything from {customer} automatically and keep it out of my inbox.",
    )),
)  # fmt: skip
