"""`east report`: one HTML page that summarizes stored result rows and shows some of their pages."""
