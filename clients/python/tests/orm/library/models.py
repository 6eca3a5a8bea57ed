import uuid

from django.contrib.postgres.fields import ArrayField, DateTimeRangeField
from django.db import models


class WordsField(models.TextField):
    """A tuple in Python, and text in Postgres."""

    def from_db_value(self, value, expression, connection):
        return None if value is None else tuple(value.split())

    def to_python(self, value):
        return value

    def get_prep_value(self, value):
        return " ".join(value) if isinstance(value, tuple) else value


class ShoutedField(models.TextField):
    """It wraps its column in SQL of its own."""

    def select_format(self, compiler, sql, params):
        return f"UPPER({sql})", params


class Author(models.Model):
    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    name = models.CharField(max_length=20, unique=True)
    born = models.DateField(null=True)
    mentor = models.ForeignKey("self", models.SET_NULL, null=True)


class Profile(models.Model):
    author = models.OneToOneField(Author, models.CASCADE)
    motto = ShoutedField()

    def save(self, **options):
        Author.objects.get(pk=self.author_id)
        super().save(**options)


class Tag(models.Model):
    name = models.TextField(primary_key=True)

    class Meta:
        ordering = ["-name"]


class InPrint(models.Manager):
    def get_queryset(self):
        return super().get_queryset().filter(in_print=True)


class Book(models.Model):
    author = models.ForeignKey(Author, models.CASCADE, related_name="books")
    editor = models.ForeignKey(Author, models.SET_NULL, null=True, to_field="name", related_name="edited")
    title = models.TextField(db_column="Heading")
    pages = models.IntegerField(null=True)
    price = models.DecimalField(max_digits=6, decimal_places=2)
    rating = models.FloatField(null=True)
    in_print = models.BooleanField(default=True)
    added = models.DateTimeField()
    reading_time = models.DurationField(null=True)
    cover = models.BinaryField(null=True)
    details = models.JSONField(null=True)
    keywords = WordsField(null=True)
    printings = ArrayField(models.IntegerField(), default=list)
    on_offer = DateTimeRangeField(null=True)
    tags = models.ManyToManyField(Tag)

    objects = models.Manager()
    available = InPrint()


class Novel(Book):
    genre = models.TextField(default="crime")


class BookByTitle(Book):
    class Meta:
        proxy = True
        ordering = ["title", "-pk"]


class Account(models.Model):
    """Its secret is excluded."""

    name = models.TextField()
    secret = models.TextField()


class Note(models.Model):
    """It is not in the manifest."""

    book = models.ForeignKey(Book, models.CASCADE)


class Loan(models.Model):
    """Its table has no primary key."""

    due = models.DateTimeField()

    class Meta:
        managed = False
