-- On top of Redmine's default roles, trackers, statuses, priorities and activities. Nothing is from the last two days,
-- so that no age on a page changes during a run.
insert into settings (name, value, updated_on) values ('notified_events', '--- []', current_date - 900);

insert into users (id, login, hashed_password, salt, firstname, lastname, type, language, mail_notification, created_on, updated_on)
select 100 + n, 'user' || n, {password}, 'salt', 'User', 'Number ' || n, 'User', 'en', 'none', current_date - 900, current_date - 900
from generate_series(1, {users}) n;
insert into email_addresses (user_id, address, is_default, created_on, updated_on)
select id, login || '@example.com', true, created_on, created_on from users where id > 100;
insert into tokens (user_id, action, value, created_on) select id, 'feeds', md5(login), created_on from users where id > 100;

insert into projects (name, identifier, description, lft, rgt, created_on, updated_on)
select 'Project ' || n, 'project-' || n, 'What this project is for.', 2 * n - 1, 2 * n, current_date - 900, current_date - 900
from generate_series(1, {projects}) n;
insert into enabled_modules (project_id, name)
select id, unnest(array['issue_tracking', 'time_tracking', 'wiki', 'news']) from projects;
insert into projects_trackers (project_id, tracker_id) select p.id, t.id from projects p, trackers t;
insert into members (user_id, project_id, created_on)
select u.id, p.id, p.created_on from users u, projects p
where u.id between 101 and 180 and (u.id - 100) % {teams} = p.id % {teams};
insert into member_roles (member_id, role_id) select m.id, r.id from members m, roles r where r.name = 'Developer';
insert into versions (project_id, name, created_on, updated_on)
select id, n || '.0', created_on, created_on from generate_series(1, 5) n, projects order by n, id;
insert into issue_categories (project_id, name) select id, 'Part ' || n from generate_series(1, 5) n, projects order by n, id;

-- Four in five are closed.
insert into issues (project_id, tracker_id, subject, description, status_id, priority_id, author_id, assigned_to_id,
    fixed_version_id, category_id, root_id, lft, rgt, created_on, updated_on)
select (n - 1) % {projects} + 1, n % 3 + 1, 'Issue number ' || n, repeat('How to see it, and what *should* happen. ', 12),
    case when n / {projects} % 5 = 0 then n % 3 + 1 else 5 end, n % 5 + 1, 101 + n % {users}, 101 + (n - 1) % {teams} + n / 7 % 20 * {teams},
    (n - 1) % (5 * {projects}) + 1, (n - 1) % (5 * {projects}) + 1, n, 1, 2, at, at + interval '3 hours'
from generate_series(1, {issues}) n, lateral (select current_date - 3 - ({issues} - n) * interval '31 minutes' as at) made;
insert into journals (journalized_id, journalized_type, user_id, notes, created_on)
select id, 'Issue', 101 + (id + n) % {users}, repeat('What I found. ', 10), created_on + n * interval '1 hour'
from issues, generate_series(1, 3) n order by id, n;
insert into journal_details (journal_id, property, prop_key, old_value, value)
select id, 'attr', 'status_id', '1', '2' from journals where id % 3 = 0;
insert into watchers (watchable_type, watchable_id, user_id) select 'Issue', id, author_id from issues;
insert into time_entries (project_id, issue_id, user_id, author_id, hours, activity_id, spent_on, tyear, tmonth, tweek, created_on, updated_on)
select project_id, id, assigned_to_id, assigned_to_id, id % 8 + 1, 9, updated_on,
    extract(year from updated_on), extract(month from updated_on), extract(week from updated_on), updated_on, updated_on
from issues;

insert into custom_fields (type, name, field_format, is_for_all, position) values ('IssueCustomField', 'Customer', 'string', true, 1);
insert into custom_fields_trackers (custom_field_id, tracker_id) select 1, id from trackers;
insert into custom_values (customized_type, customized_id, custom_field_id, value) select 'Issue', id, 1, 'Customer ' || id % 50 from issues;

insert into wikis (project_id, start_page) select id, 'Page_1' from projects order by id;
insert into wiki_pages (wiki_id, title, created_on) select id, 'Page_' || n, current_date - 900 from wikis, generate_series(1, {wiki_pages}) n;
insert into wiki_contents (page_id, author_id, text, version, updated_on)
select id, 101, repeat(E'How we work, as [[Page_1]] says too.\n\n', 10), 1, created_on from wiki_pages;
