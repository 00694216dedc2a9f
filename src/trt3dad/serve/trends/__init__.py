"""What a stretch of the history says of the process, as figures and as charts for the page and the shift report."""
