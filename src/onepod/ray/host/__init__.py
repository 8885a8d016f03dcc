"""Programs that `ray up` copies to hosts. Each stands alone, with the standard library only."""
