"""What the generated sessions are about. It is made up, and reaches the pages through transcripts."""

from typing import NamedTuple


class Topic(NamedTuple):
    project: str
    title: str
    prompts: tuple[str, ...]


_BY_PROJECT = {
    "storefront": {
        "Fix the cart's total": (
            "The cart total ignores discounts, find out why",
            "Apply the discount before tax",
            "Add a test for an empty basket",
            "What happens with two coupons at once?",
            "Remove the old coupon banner",
        ),
        "Speed up product search": (
            "Search takes two seconds on a phone, profile it",
            "Make the search box debounce its requests",
            "Cancel a request when the next one starts",
            "Cache the category list",
            "Measure it again",
        ),
        "Checkout redesign": (
            "Plan the move to a one-page checkout",
            "Move the address form into its own component",
            "Show the delivery date on the summary",
            "Keep the form's values after a failed payment",
            "Check the tab order and the labels",
        ),
        "Upgrade the router": (
            "Upgrade the router to version 7",
            "Fix the type errors",
            "Why does the product page render twice?",
            "Redirect the old category addresses",
            "Run the linter and fix what it finds",
        ),
        "Lighter product images": (
            "Find the heaviest images on the home page",
            "Serve thumbnails in three sizes",
            "Load the gallery lazily",
            "Stop the layout from jumping while they load",
            "Add a size budget to the build",
        ),
    },
    "billing-api": {
        "Retry failed webhooks": (
            "Retry failed webhooks with a backoff",
            "Give up after a day, and record why",
            "Return 409 for a repeated charge",
            "Test a receiver that times out",
            "Review the diff before I push",
        ),
        "Invoice rounding": (
            "Invoices are off by a cent, track it down",
            "Explain how proration works here",
            "Round once, at the end",
            "Cover currencies with no cents",
            "List the invoices that were affected",
        ),
        "Partial refunds": (
            "Write the migration for the refunds table",
            "Add the endpoint for a partial refund",
            "Refuse more than was paid",
            "Show refunds on the statement",
            "Update the API description",
        ),
        "Split the payments module": (
            "Map what depends on the payments module",
            "Move the card code into its own package",
            "Break the import cycle with accounts",
            "Delete what nothing calls any more",
            "Run the whole suite",
        ),
    },
    "data-pipeline": {
        "Nightly job is slow": (
            "Profile the nightly import",
            "Batch the writes and measure again",
            "Add an index for the overdue query",
            "Run the three regions side by side",
            "Alert when it takes over an hour",
        ),
        "Backfill the order history": (
            "Which jobs still read the old table?",
            "Write a backfill for the order history",
            "Make the backfill resumable",
            "Compare the row counts of both tables",
            "Document how to run it",
        ),
        "Schema checks": (
            "Reject rows with no timestamp",
            "Put rejected rows in a table of their own",
            "Why did Tuesday's load fail?",
            "Check the schema before the load starts",
            "Summarise the rejects in the daily report",
        ),
    },
}
TOPICS = tuple(
    Topic(project, title, prompts) for project, topics in _BY_PROJECT.items() for title, prompts in topics.items()
)
