"""What people read: progress, the result table and the HTML report."""
