"""The API's tables. Each is a function from a query to a view."""
