"""The example assistant's tools: twelve servers, as a company might have connected them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

# A server's own operations, as "name(required; optional): description".
_OPERATIONS = {
    "wiki": (
        "search_pages(query; space, limit): Search the company wiki for policies, guides and "
        "how-to pages. Returns titles and excerpts, best match first.",
        "search_archive(query; space, limit): Search earlier versions of wiki policies and guides, "
        "including pages that have since been replaced.",
        "export_pdf(page_id): Render a wiki page as a PDF and return a download link.",
    ),
    "warehouse": (
        "run_query(sql; limit, dry_run): Run a read-only SQL query on the data warehouse and "
        "return the rows.",
        "describe_table(table): Show a warehouse table's columns, their types and its partitions.",
        "get_metric_definition(metric): Show how a business metric such as revenue, churn or "
        "active users is calculated, with its filters and source tables.",
        "export_csv(sql; folder_id): Save the result of a query as a CSV file.",
    ),
    "calendar": (
        "find_free_slots(attendees, duration_minutes; start, end): Find times when all attendees "
        "are free for a meeting of a given length.",
        "suggest_meeting_times(attendees, duration_minutes; start, end): Suggest times for a "
        "meeting of a given length when all attendees are free.",
        "book_room(room_id, start, end): Reserve a meeting room for a period.",
    ),
    "crm": (
        "search_accounts(query; limit): Search the CRM for a customer account by company name or "
        "domain.",
        "find_company(query; limit): Find a customer company's account in the CRM by its name or "
        "domain.",
        "log_call(account_id, summary; duration_minutes): Record a sales call on an account.",
    ),
    "mail": (
        "search_messages(query; start, end, limit): Search the mailbox by sender, subject or text.",
        "send_draft(draft_id): Send a saved draft to its recipients.",
        "set_auto_reply(body, start, end): Turn on an out-of-office reply for a period.",
    ),
    "chat": (
        "post_message(channel, text; thread_id): Post a message to a team channel or a thread.",
        "read_history(channel; start, limit): Read the latest messages in a channel.",
        "set_status(text; end): Set the user's status line, until a given time.",
    ),
    "drive": (
        "search_files(query; folder_id, limit): Search documents, decks and sheets by their text.",
        "share_file(file_id, recipients; role): Give people or groups access to a file.",
        "append_rows(spreadsheet_id, rows): Add rows to the end of a spreadsheet.",
    ),
    "github": (
        "search_code(query; repository, limit): Search source code across the repositories.",
        "read_file(repository, path; branch): Read one file from a repository.",
        "merge_pull_request(pull_request_id; method): Merge a pull request whose checks pass.",
        "rerun_workflow(workflow_run_id): Run the failed jobs of a CI workflow again.",
    ),
    "jira": ("transition_issue(issue_id, status): Move a Jira issue to another status.",),
    "linear": ("assign_issue(issue_id, assignee): Give a Linear issue to a teammate.",),
    "billing": ("refund_payment(payment_id; amount, reason): Refund all or part of a payment.",),
    "cloud": (
        "restart_instance(instance_id): Restart a virtual machine and wait until it is healthy.",
        "query_logs(query, start; end, limit): Search the logs of running services.",
    ),
}
# A server's product and its records, as "record(fields) verbs"; without verbs it has all five.
_RECORDS = {
    "wiki": (
        "the company wiki",
        "page(title, body, space)", "space(name, description)", "comment(body, page_id)",
        "attachment(name, page_id) list get delete", "template(name, body) list get create",
    ),
    "warehouse": (
        "the data warehouse",
        "dashboard(title, description)", "chart(title, sql, dashboard_id)", "alert(name, sql)",
        "dataset(name, description) list get create delete", "job(sql) list get",
    ),
    "calendar": (
        "the calendar",
        "event(title, start, end, attendees)", "calendar(name, time_zone)",
        "reminder(text, start)", "room(name) list get", "booking_link(name, duration_minutes)",
    ),
    "crm": (
        "the CRM",
        "opportunity(name, account_id, amount, status)", "contact(name, address, account_id)",
        "lead(name, address, source)", "account(name, domain) get create update delete",
        "campaign(name, start, end)",
    ),
    "mail": (
        "the mailbox",
        "draft(recipients, subject, body)", "label(name, colour)", "filter(query, label)",
        "thread(subject) list get delete", "signature(name, body) list create update",
    ),
    "chat": (
        "team chat",
        "channel(name, description)", "user_group(name, members)", "canvas(title, body, channel)",
        "reaction(name, thread_id) list create delete", "bookmark(url, channel) list create delete",
    ),
    "drive": (
        "the shared drive",
        "document(title, body, folder_id)", "spreadsheet(title, folder_id)",
        "folder(name, folder_id)", "presentation(title, folder_id)", "revision(name) list get",
    ),
    "github": (
        "GitHub",
        "pull_request(repository, title, branch, body) list get create update",
        "review(pull_request_id, body)", "release(repository, name, body)",
        "workflow_run(repository) list get delete", "webhook(repository, url)",
        "gist(description, body)",
    ),
    "jira": (
        "Jira",
        "issue(title, description, project, priority)", "sprint(name, start, end)",
        "worklog(issue_id, duration_minutes)", "component(name, project)",
        "board(name, project) list get create",
    ),
    "linear": (
        "Linear",
        "issue(title, description, team, priority)", "project(name, team, end)",
        "cycle(team, start, end)", "milestone(name, project)", "label(name, colour) list create",
    ),
    "billing": (
        "the billing system",
        "invoice(customer_id, amount, currency)", "subscription(customer_id, plan, start)",
        "coupon(name, amount, end)", "price(plan, amount, currency)", "payment(amount) list get",
    ),
    "cloud": (
        "the cloud account",
        "instance(name, region, image)", "bucket(name, region)", "dns_record(name, domain)",
        "firewall_rule(name, source, priority)", "snapshot(instance_id, name) list create delete",
    ),
}  # fmt: skip
_INTEGERS = {"limit", "duration_minutes", "amount", "priority"}
_LISTS = {"attendees", "recipients", "members", "rows"}
_HELP = {
    "query": "Words to look for.",
    "limit": "The most results to return, from 1 to 100.",
    "cursor": "Where to continue, from the previous page of results.",
    "start": "When it begins, in ISO 8601.",
    "end": "When it ends, in ISO 8601.",
    "sql": "One SELECT statement.",
    "body": "The content, in Markdown.",
    "amount": "In cents.",
    "priority": "From 1, the most urgent, to 4.",
    "dry_run": "Only estimate how much data it would read.",
}


def catalog() -> list[dict[str, Any]]:
    """Entries of an MCP ``tools/list`` result, each with its ``server``."""
    return [
        _tool(server, line)
        for server, (product, *records) in _RECORDS.items()
        for line in (*_OPERATIONS[server], *(x for r in records for x in _managing(r, product)))
    ]


def _managing(record: str, product: str) -> Iterator[str]:
    """The operations that list, read, create, change and delete one kind of record."""
    name, _, rest = record.partition("(")
    fields, _, verbs = rest.partition(")")
    first, _, others = fields.partition(", ")
    names = name.removesuffix("y") + "ies" if name.endswith("y") else name + "s"
    names = name + "es" if name.endswith("s") else names
    one, many = name.replace("_", " "), names.replace("_", " ")
    lines = {
        "list": f"list_{names}(; query, limit, cursor): List {many} in {product}, newest first.",
        "get": f"get_{name}({name}_id): Read one {one} from {product}, with all its details.",
        "create": f"create_{name}({first}; {others}): Create a new {one} in {product}, and "
        "return its id and link.",
        "update": f"update_{name}({name}_id; {fields}): Change an existing {one} in {product}. "
        "Fields that are left out stay as they are.",
        "delete": f"delete_{name}({name}_id): Delete one {one} from {product} for good.",
    }
    return (lines[verb] for verb in verbs.split() or lines)


def _tool(server: str, line: str) -> dict[str, Any]:
    name, _, rest = line.partition("(")
    arguments, _, description = rest.partition("): ")
    required, _, optional = (part.replace(",", " ").split() for part in arguments.partition(";"))
    properties = {field: _property(field) for field in required + optional}
    schema = {"type": "object", "properties": properties, "required": required}
    return {"server": server, "name": name, "description": description, "inputSchema": schema}


def _property(field: str) -> dict[str, Any]:
    described = {"description": _HELP.get(field, f"The {field.replace('_', ' ')}.")}
    if field in _LISTS:
        return {"type": "array", "items": {"type": "string"}, **described}
    kind = "integer" if field in _INTEGERS else "boolean" if field == "dry_run" else "string"
    return {"type": kind, **described}
